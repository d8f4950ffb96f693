"""The TensorFlow drop-ins inside Keras's own `fit`, `save` and `load_model`."""

import pytest

from support import python

pytestmark = pytest.mark.target("safe-tensorflow")

PROGRAM = """
import keras, numpy as np
from stepspec.safe.tensorflow import LossScaleOptimizer, NoiseScaleMeter, SafeClipping, WarmupDecay

@keras.saving.register_keras_serializable()
class SGD(SafeClipping, keras.optimizers.SGD):
    pass

@keras.saving.register_keras_serializable()
def output(label, prediction):
    return prediction

keras.mixed_precision.set_global_policy("mixed_float16")
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
inner = SGD(WarmupDecay(1.0, 0, 4, shape="linear"), global_clipnorm=1.0)
model.compile(LossScaleOptimizer(inner, 64.0, min_scale=8.0), output, jit_compile=True)
model.fit(np.float32([[np.inf, 0]] * 200 + [[3, 4]]), np.zeros(201), batch_size=1, shuffle=False, verbose=0)
model.save("model.keras")
model = keras.saving.load_model("model.keras")
model.fit(np.float32([[np.inf, 0], [3, 4]]), np.zeros(2), batch_size=1, shuffle=False, verbose=0)
print(float(model.optimizer.dynamic_scale), *model.get_weights()[0].ravel())

optimizer, overflow = model.optimizer, [keras.ops.full((2, 1), np.inf)]
state = optimizer.stateless_apply([v.value for v in optimizer.variables], overflow, [model.weights[0].value])[1]
assert [float(value) for v, value in zip(optimizer.variables, state) if v is optimizer.dynamic_scale] == [8]

meter = NoiseScaleMeter(model.weights * 2)
meter.add([keras.ops.ones((2, 1)), None])
assert [grad is None for grad in meter.finish()[0]] == [False, True]
"""


def test_a_model_trains_through_a_burst_and_a_reload(tmp_path):
    outcome = python("-c", PROGRAM, cwd=tmp_path, KERAS_BACKEND="tensorflow")
    assert outcome.returncode == 0, outcome.stderr
    assert list(map(float, outcome.stdout.split())) == pytest.approx([8, -0.6 * 1.75, -0.8 * 1.75])
