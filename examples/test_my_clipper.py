import numpy as np

from stepspec.adapters import clipping_function
from stepspec.conformance import parametrize_with_checks


def clip(grads, threshold):
    norm = np.sqrt(sum(np.sum(np.square(grad)) for grad in grads))
    return grads if norm <= threshold else [grad * (threshold / norm) for grad in grads]


SUBJECTS = [clipping_function(clip, dtypes=("float32",))]


@parametrize_with_checks(SUBJECTS, baseline="my_clipper.toml")
def test_conformance(check):
    check()
