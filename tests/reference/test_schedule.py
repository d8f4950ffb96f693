import math
from fractions import Fraction

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.reference.parameters import ScheduleConfig, ScheduleVariant
from stepspec.reference.schedule import group_configs, learning_rate, locate
from support import PROPERTY

mpmath.mp.dps = 120
SHAPES = ["constant", "linear", "polynomial", "cosine", "exponential", "inverse-sqrt", "restarts", "one-minus-sqrt"]
LENGTHS = st.integers(1, 20) | st.integers(1, 10**12)
RATES = st.floats(1e-12, 10)


def textbook(config, step):
    """The table in the specification, word for word."""
    start, peak, end = map(mpmath.mpf, (config.start, config.peak, config.end))
    if step < config.warmup:
        return start + (peak - start) * step / config.warmup
    x = mpmath.mpf(step - config.warmup - config.stable) / config.decay
    if x < 0 or config.shape == "constant":
        return peak
    if config.shape == "exponential":
        return max(end, peak * mpmath.mpf(config.factor) ** (mpmath.floor(x) if config.staircase else x))
    if config.shape == "inverse-sqrt":
        return max(end, peak / mpmath.sqrt(1 + x))
    if config.shape == "restarts":
        cycle = 0
        while x >= config.cycle_growth**cycle:
            x, cycle = x - config.cycle_growth**cycle, cycle + 1
        return (
            end
            + (peak - end) * mpmath.mpf(config.factor) ** cycle * (1 + mpmath.cospi(x / config.cycle_growth**cycle)) / 2
        )
    if config.shape == "one-minus-sqrt":
        return end + (peak - end) * (1 - mpmath.sqrt(min(x, 1)))
    left = (1 + mpmath.cospi(min(x, 1))) / 2 if config.shape == "cosine" else 1 - min(x, 1)
    return end + (peak - end) * left ** (1 if config.shape == "linear" else config.power)


def rates(count, variant=None, **config):
    return [learning_rate(ScheduleConfig(**config), step, ScheduleVariant(**variant or {})) for step in range(count)]


@pytest.mark.parametrize("shape", SHAPES)
@PROPERTY
@given(data=st.data())
def test_small_relative_error_at_every_step_of_any_run(shape, data):
    config = data.draw(
        st.builds(
            ScheduleConfig,
            st.just(shape),
            peak=RATES,
            start=st.just(0.0) | RATES,
            end=st.just(0.0) | RATES,
            warmup=st.just(0) | LENGTHS,
            stable=st.just(0) | LENGTHS,
            decay=LENGTHS,
            power=st.sampled_from([1.0, 0.5, 0.9, 2.0]),
            factor=st.floats(0.1, 1),
            staircase=st.booleans(),
            cycle_growth=st.integers(1, 3),
        )
    )
    lead = config.warmup + config.stable
    landmark = data.draw(st.sampled_from([0, config.warmup, lead, lead + config.decay, lead + 3 * config.decay]))
    step = max(0, landmark + data.draw(st.integers(-2, 2) | st.integers(-config.decay, config.decay)))
    real = float(textbook(config, step))
    assert abs(learning_rate(config, step) - real) <= 8 * max(1, config.power) * math.ulp(real)


@pytest.mark.parametrize("shape", [*SHAPES, "one-cycle-cosine", "one-cycle-linear"])
def test_a_zero_peak_is_frozen_whatever_the_end(shape):
    assert rates(12, shape=shape, peak=0.0, end=0.1, warmup=2, decay=4) == [0.0] * 12


def test_variants():
    assert rates(3, {"zero_peak": "rises"}, shape="linear", peak=0.0, end=0.5, decay=2) == [0, 0.25, 0.5]
    assert rates(6, {"after_end": "rebound"}, decay=2) == pytest.approx([1, 0.5, 0, 0.5, 1, 0.5])


def test_empty_phases_are_skipped():
    assert rates(2, shape="constant", warmup=0) == [1, 1]
    assert rates(4, end=0.25, warmup=2, decay=0) == [0, 0.5, 0.25, 0.25]
    assert rates(2, end=0.25) == [0.25, 0.25]


def test_one_cycle():
    config = {"start": 0.5, "warmup": 2, "decay": 2}
    assert rates(8, shape="one-cycle-linear", tail=2, **config) == [0.5, 0.75, 1, 0.75, 0.5, 0.25, 0, 0]
    assert rates(5, shape="one-cycle-cosine", warmup=3, decay=1) == pytest.approx([0, 0.25, 0.75, 1, 0])


def test_restarts_fall_on_their_step_and_can_end():
    assert learning_rate(ScheduleConfig("restarts", decay=1, cycle_growth=3), 121) == 1
    assert learning_rate(ScheduleConfig("restarts", decay=7), 7 * 10**17) == 1
    assert rates(6, shape="restarts", decay=2, cycles=2) == pytest.approx([1, 0.5, 1, 0.5, 0, 0])


def test_groups_scale_with_their_peak():
    config = ScheduleConfig(peak=1.0, start=0.5, end=0.25, other_peaks=(0.5, 0.0))
    assert [(c.start, c.peak, c.end) for c in group_configs(config)] == [(0.5, 1, 0.25), (0.25, 0.5, 0.125), (0, 0, 0)]
    assert [c.end for c in group_configs(config, ScheduleVariant(group_end="shared"))] == [0.25] * 3


def test_integer_literals_and_rounding():
    assert rates(3, shape="linear", peak=1, start=0, end=0, warmup=2, decay=1) == [0, 0.5, 1]
    assert learning_rate(ScheduleConfig("constant", peak=0.1), 0, dtype="bfloat16") == 0.10009765625


@pytest.mark.parametrize("config", [{"peak": -1.0}, {"warmup": 1.5}, {"shape": "zigzag"}, {"tail": 2}, {"factor": 0.0}])
def test_bad_configs_are_named(config):
    with pytest.raises(ValueError, match=f"{next(iter(config))} must be"):
        ScheduleConfig(**config)


def test_a_negative_step_is_refused():
    with pytest.raises(ValueError, match="step must be a whole number from 0"):
        learning_rate(ScheduleConfig(), -1)


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ({}, [0, 1 / 3, 2 / 3, 1, 1 / 2, 0, 0]),
        ({"warmup_offset": 1, "decay_offset": 1}, [1 / 3, 2 / 3, 1, 1 / 2, 0, 0, 0]),
        ({"warmup_offset": -1, "decay_offset": -1}, [0, 0, 1 / 3, 2 / 3, 1, 1 / 2, 0]),
        ({"warmup_offset": 1, "warmup_extra": 1}, [1 / 4, 2 / 4, 3 / 4, 1, 1 / 2, 0, 0]),
        ({"warmup_extra": -1, "decay_extra": -1}, [0, 1 / 2, 1, 1, 0, 0, 0]),
        ({"decay_offset": 1, "decay_extra": 1}, [0, 1 / 3, 2 / 3, 2 / 3, 1 / 3, 0, 0]),
        ({"decay_clock": "run"}, [0, 1 / 3, 2 / 3, 2 / 5, 1 / 5, 0, 0]),
        ({"warmup_curve": "cosine"}, [0, 1 / 4, 3 / 4, 1, 1 / 2, 0, 0]),
        ({"warmup_curve": "logarithmic"}, [0, math.log(2, 3), 1, 1, 1 / 2, 0, 0]),
    ],
    ids=str,
)
def test_the_clocks_of_each_phase(variant, expected):
    assert rates(7, variant, shape="linear", warmup=3, decay=2) == pytest.approx(expected, abs=1e-15)


def test_zero_after_the_end():
    assert rates(4, {"after_end": "zero"}, shape="linear", end=0.5, decay=2) == [1, 0.75, 0, 0]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("power", [0.5, 2.0])
@pytest.mark.parametrize(("peak", "end"), [(1.0, 0.25), (1e-12, 1.0)])
def test_both_ends_of_a_long_decay_keep_their_digits(shape, power, peak, end):
    length = 10**12
    config = ScheduleConfig(shape, peak, end=end, decay=length, power=power, factor=0.5)
    for step in (1, length // 3, 2 * length // 3, length - 1, 3 * length // 2):
        real = float(textbook(config, step))
        assert abs(learning_rate(config, step) - real) <= 8 * max(1, power) * math.ulp(real)


@pytest.mark.parametrize("shape", ["linear", "polynomial", "cosine", "one-minus-sqrt"])
def test_on_the_clock_of_the_run_a_decay_starts_at_step_zero(shape):
    expected = [float(textbook(ScheduleConfig(shape, decay=5), step)) for step in range(2, 7)]
    assert rates(7, {"decay_clock": "run"}, shape=shape, warmup=2, decay=3)[2:] == pytest.approx(expected)


def test_a_rebound_goes_backwards_and_forwards():
    assert rates(10, {"after_end": "rebound"}, shape="linear", decay=2) == [1, 0.5, 0, 0.5] * 2 + [1, 0.5]


def test_an_offset_does_not_move_the_drop_to_zero():
    assert rates(4, {"after_end": "zero", "decay_offset": 1}, shape="linear", end=0.5, decay=2) == [0.75, 0.5, 0, 0]


def test_an_empty_last_phase_stays_empty():
    assert rates(1, {"decay_extra": 1}, end=0.25) == [0.25]
    assert rates(3, shape="one-cycle-linear", start=0.5, end=0.25, decay=2, tail=0) == [1, 0.75, 0.25]


def test_each_group_is_a_schedule_of_its_own():
    config = ScheduleConfig(peak=4.0, start=2.0, end=1.0, other_peaks=(2.0,))
    assert group_configs(config) == [
        ScheduleConfig(peak=4.0, start=2.0, end=1.0),
        ScheduleConfig(peak=2.0, start=1.0, end=0.5),
    ]


def test_a_zero_peak_gives_the_other_groups_no_ratio():
    config = ScheduleConfig(peak=0.0, start=2.0, end=1.0, other_peaks=(2.0,))
    assert group_configs(config)[1] == ScheduleConfig(peak=2.0)


def test_an_unknown_shape_has_no_rate():
    with pytest.raises(ValueError, match=r"^shape must be one that has a formula"):
        learning_rate(ScheduleConfig("unknown"), 0)


@pytest.mark.parametrize(
    ("config", "step", "expected"),
    [
        ({"warmup": 1}, 0, ("polynomial", 2, 8, 0, 1)),
        ({"warmup": 5}, 2, ("polynomial", 2, 8, Fraction(2, 5), 5)),
        ({"stable": 5}, 2, ("polynomial", 8, 8, 0, 1)),
        ({"shape": "linear"}, 2, ("polynomial", 8, 1, Fraction(2, 3), 3)),
        ({"shape": "exponential"}, 7, ("exponential", 8, 1, Fraction(7, 3), 3)),
        ({"shape": "one-cycle-cosine", "tail": 5}, 2, ("cosine", 8, 2, Fraction(2, 3), 3)),
        ({"shape": "one-cycle-cosine", "tail": 5}, 4, ("cosine", 2, 1, Fraction(1, 5), 5)),
        ({"shape": "restarts", "cycle_growth": 2}, 4, ("cosine", 8, 1, Fraction(1, 6), 6)),
        ({"shape": "restarts", "cycles": 1}, 4, ("cosine", 8, 1, 1, 1)),
        ({"decay": 0}, 4, ("cosine", 8, 1, 1, 1)),
    ],
    ids=str,
)
def test_a_position_describes_its_whole_phase(config, step, expected):
    """The suite's tolerance moves along the phase, so it needs more than the rate at this step."""
    at = locate(ScheduleConfig(**{"start": 2.0, "peak": 8.0, "end": 1.0, "decay": 3} | config), step)
    assert (at.curve, at.first, at.last, at.progress, at.length) == expected


def test_the_position_after_a_drop_to_zero_is_flat():
    at = locate(ScheduleConfig(end=0.5, decay=2), 3, ScheduleVariant(after_end="zero"))
    assert (at.curve, at.first, at.last, at.progress) == ("cosine", 0, 0, 1)
