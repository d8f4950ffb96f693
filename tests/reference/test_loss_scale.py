import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.reference.formats import FLOAT32
from stepspec.reference.loss_scale import (
    FloorReachedError,
    ScalerState,
    advance,
    floor_of,
    initial_state,
    step,
    unscale,
)
from stepspec.reference.parameters import ScalerConfig, ScalerVariant
from support import PROPERTY


def scales(history, variant=None, **config):
    config, variant = ScalerConfig(**config), ScalerVariant(**variant or {})
    state = initial_state(config)
    return [(state := advance(state, event == "I", config, variant)).scale for event in history]


@pytest.mark.parametrize(
    ("history", "variant", "config", "expected"),
    [
        ("FFIFFF", {}, {"growth_interval": 3}, [64, 64, 32, 32, 32, 64]),
        ("IFIFI", {}, {"hysteresis": 2}, [64, 64, 32, 32, 16]),
        ("IIFFI", {}, {"hysteresis": 2, "growth_interval": 2}, [64, 32, 32, 64, 64]),
        ("IFIFIII", {"hysteresis": "refilled"}, {"hysteresis": 2}, [64, 64, 64, 64, 64, 32, 16]),
        ("IIIIFIFI", {"hysteresis": "consecutive"}, {"hysteresis": 2}, [64, 32, 32, 16, 16, 16, 16, 16]),
        ("IIII", {}, {"backoff_factor": 0.125}, [8, 1, 1, 1]),
        ("IIII", {}, {"backoff_factor": 0.125, "floor": 0.25}, [8, 1, 0.25, 0.25]),
        ("FFF", {}, {"growth_interval": 1, "ceiling": 200.0}, [128, 200, 200]),
        ("FFFFIIFI", {}, {"overflow_fraction": 0.25}, [64, 64, 64, 64, 64, 32, 32, 16]),
        ("FFFIFFFFI", {}, {"overflow_fraction": 0.25}, [64, 64, 64, 32, 32, 32, 32, 32, 32]),
        ("FIFF", {}, {"hysteresis": 2, "growth_interval": 2}, [64, 64, 64, 128]),
        ("IIII", {"default_floor": 0.5}, {"backoff_factor": 0.125}, [8, 1, 0.5, 0.5]),
        # The first overflow is tolerated, and still counts after the growth: two in three steps.
        ("FFIFFFFFFI", {}, {"overflow_fraction": 0.5, "growth_interval": 4}, [64] * 6 + [128] * 3 + [64]),
        ("IIII", {}, {"abort_scale": 4.0, "floor": 8.0}, [32, 16, 8, 8]),
    ],
)
def test_state_machine(history, variant, config, expected):
    assert scales(history, variant, initial_scale=64.0, **config) == expected


def test_the_scale_is_a_float32():
    assert scales("FI", initial_scale=1000.0, growth_interval=1, growth_factor=1.7, backoff_factor=0.33333) == [
        1700.0,
        float(np.float32(1700 * 0.33333)),
    ]


def test_the_top_of_the_range():
    assert scales("FF", initial_scale=2.0**126, growth_interval=1) == [2.0**127, 2.0**127]
    assert scales("FF", {"at_top": "clamp"}, initial_scale=2.0**126, growth_interval=1) == [2.0**127, FLOAT32.largest]


def test_aborting_at_the_floor():
    assert scales("II", {"at_floor": "abort"}, initial_scale=4.0) == [2, 1]
    with pytest.raises(FloorReachedError, match="lowest loss scale"):
        scales("III", {"at_floor": "abort"}, initial_scale=4.0)


def test_a_count_already_past_a_shorter_interval_grows_at_once():
    assert advance(ScalerState(8.0, finite_steps=9), False, ScalerConfig(growth_interval=3)) == ScalerState(16.0)


@PROPERTY
@given(st.integers(0, 400), st.sampled_from([1.0, None]), st.floats(0.01, 0.99))
def test_any_streak_is_survived(streak, default_floor, backoff):
    config, variant = ScalerConfig(backoff_factor=backoff), ScalerVariant(default_floor)
    state = initial_state(config)
    for _ in range(streak):
        grads, state = step(state, [np.ones(2), np.array([1.0, np.inf])], config, variant)
        assert grads is None
    grads, _ = step(state, [np.array([1.0, 0.0, -2.0]) * state.scale], config, variant)
    np.testing.assert_array_equal(grads, [[1, 0, -2]])


def test_a_growth_step_unscales_by_the_old_scale():
    grads, state = step(ScalerState(8.0), [np.float16([8.0])], ScalerConfig(growth_interval=1))
    assert (grads[0].tolist(), grads[0].dtype, state.scale) == ([1.0], np.float32, 16.0)


def test_an_overflow_in_unscaling_skips_the_step():
    assert unscale([np.float32([1e38])], 0.125) is None


@pytest.mark.parametrize(
    "config",
    [
        {"backoff_factor": 0.0},
        {"growth_factor": 0.5},
        {"initial_scale": math.nan},
        {"floor": 1e9},
        {"growth_interval": 2.5},
    ],
)
def test_bad_configs_are_named(config):
    with pytest.raises(ValueError, match=f"{next(iter(config))} must be"):
        ScalerConfig(**config)


def test_an_unknown_variant_is_named():
    with pytest.raises(ValueError, match="hysteresis must be one of 'budget', 'refilled', 'consecutive', not 'lazy'"):
        ScalerVariant(hysteresis="lazy")


def test_the_run_ends_on_the_backoff_that_reaches_the_abort_scale():
    assert scales("II", initial_scale=32.0, abort_scale=4.0) == [16, 8]
    with pytest.raises(FloorReachedError, match="abort scale"):
        scales("III", initial_scale=32.0, abort_scale=4.0)


def test_the_first_scale_is_a_normal_float32():
    for scale in (2.0**-126, FLOAT32.largest):
        assert initial_state(ScalerConfig(scale)).scale == scale
    for scale in (2.0**-127, 2.0**128):
        with pytest.raises(ValueError, match=r"^initial_scale must be a normal float32"):
            initial_state(ScalerConfig(scale))


def test_the_scale_may_grow_to_the_largest_float32():
    assert scales("F", initial_scale=FLOAT32.largest / 2, growth_interval=1) == [FLOAT32.largest]


def test_the_default_floor_is_one_and_no_floor_is_the_smallest_normal_number():
    assert (floor_of(ScalerConfig()), floor_of(ScalerConfig(), ScalerVariant(None))) == (1, 2.0**-126)


def test_a_step_keeps_to_its_variant_and_dtype():
    assert step(ScalerState(1.0), [np.array([np.inf])], ScalerConfig(), ScalerVariant(0.25)) == (
        None,
        ScalerState(0.5, 0, 1),
    )
    [grad], _ = step(ScalerState(3.0), [np.float16([1.0])], ScalerConfig(), dtype="float64")
    assert grad.tolist() == [1 / 3]


def test_unscaling_beyond_float64_sets_off_no_numpy_error():
    with np.errstate(all="raise"):
        assert unscale([np.array([1e308])], 0.125) is None
        assert unscale([np.array([5e-324])], 8.0) == [0]
