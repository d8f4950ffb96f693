"""The references of the areas `accumulation` and `step`."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.reference.accumulation import big_batch
from stepspec.reference.formats import DTYPES, format_of
from stepspec.reference.parameters import StepConfig, StepVariant
from stepspec.reference.rounding import round_to
from stepspec.reference.step import feed, initial_state
from support import PROPERTY


def weights_after(gradients, variant=None, start=0.0, **config):
    state, found = initial_state([np.array([start])]), []
    for index, gradient in enumerate(gradients, 1):
        state = feed(
            state,
            [np.array([gradient])],
            StepConfig(**config),
            StepVariant(**variant or {}),
            last=index == len(gradients),
        )
        found.append(state.weights[0].item())
    return found


@pytest.mark.parametrize("dtype", DTYPES)
@PROPERTY
@given(data=st.data(), sizes=st.lists(st.sampled_from([1, 2, 8, 64]), min_size=1, max_size=6))
def test_the_big_batch_is_the_exact_mean_over_the_whole_range(dtype, data, sizes):
    target = format_of(dtype)
    grads = [round_to([data.draw(st.floats(-target.largest, target.largest))], dtype) for _ in sizes]
    exact = sum(Fraction(float(grad[0])) * size for grad, size in zip(grads, sizes, strict=True)) / sum(sizes)
    [mean] = big_batch([[grad] for grad in grads], sizes)
    allowed = abs(exact) * Fraction(target.unit_roundoff) * (2 if dtype == "float64" else 1) + Fraction(
        target.smallest_subnormal
    )
    assert mean.dtype == target.numpy
    assert abs(Fraction(float(mean[0])) - exact) <= allowed


def test_an_empty_micro_batch_is_left_out_and_a_nan_is_not():
    assert big_batch([[np.array([np.nan])], [np.array([3.0])]], [0, 2]) == [3.0]
    assert np.isnan(big_batch([[np.array([np.inf, 1])], [np.array([-np.inf, 1])]])[0]).tolist() == [True, False]
    with pytest.raises(ValueError, match="the total size must be at least 1"):
        big_batch([])


@pytest.mark.parametrize(
    ("gradients", "variant", "config", "expected"),
    [
        ([1, 3, 5], {}, {"accumulate": 2}, [0, -2, -7]),
        ([1, 3, 5], {"short_window": "carry", "reduction": "sum"}, {"accumulate": 2}, [0, -4, -4]),
        ([3, -2], {}, {"accumulate": 2, "clip_norm": 1.0}, [0, -0.5]),
        ([math.inf, 1, 3, 5], {}, {"accumulate": 2}, [0, 0, 0, -4]),
        ([math.inf, 1, 3], {"overflow": "drop-micro-batch"}, {"accumulate": 2}, [0, 0, -2]),
        ([math.nan, 1, 1], {}, {"rate_factor": 0.5}, [0, -1, -1.5]),
        ([math.nan, 1, 1], {"schedule_clock": "attempts"}, {"rate_factor": 0.5}, [0, -0.5, -0.75]),
        (
            [1, 1, 1, 1],
            {"schedule_clock": "micro-batches"},
            {"accumulate": 2, "rate_factor": 0.5},
            [0, -0.5, -0.5, -0.625],
        ),
        ([1, math.inf, 1], {}, {"optimizer": "momentum"}, [-1, -1, -2.5]),
    ],
)
def test_histories(gradients, variant, config, expected):
    assert weights_after(gradients, variant, **config) == expected


def test_adamw_by_hand():
    second = (0.25 * 2 + 0.5 * 4) / 0.75 / math.sqrt((0.1875 * 4 + 0.25 * 16) / 0.4375)
    assert weights_after([2, 4], start=8.0, optimizer="adamw") == pytest.approx([6, 6 - 0.75 - second])


def test_the_average_moves_once_for_each_update():
    state = initial_state([np.zeros(1)])
    for _ in range(6):
        state = feed(state, [np.ones(1)], StepConfig(accumulate=2, average=0.5))
    assert (state.average[0].item(), state.updates, state.micro_batches) == (-2.25, 3, 6)
