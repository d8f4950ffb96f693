import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.reference.formats import DTYPES, format_of
from stepspec.reference.noise_scale import Estimate, Smoother, Window, add, estimate, finish, merge, read, smooth
from stepspec.reference.parameters import NoiseConfig, NoiseVariant
from stepspec.reference.rounding import round_to
from support import PROPERTY

POPULATION = np.array([[1.0, 0.0], [3.0, 2.0], [2.0, -5.0]])


def of(*gradients, sizes=None, **variant):
    return estimate([[np.array(gradient, float)] for gradient in gradients], sizes, NoiseVariant(**variant))


def smoothed(windows, decay=0.5, **variant):
    smoother = Smoother()
    for window in windows:
        smoother = smooth(smoother, window, NoiseConfig(decay), NoiseVariant(**variant))
    return read(smoother)


def exact_terms(grads, sizes):
    grads = [[Fraction(value) for value in grad.astype(np.float64).tolist()] for grad in grads]
    mean = [
        sum(b * value for b, value in zip(sizes, column, strict=True)) / sum(sizes)
        for column in zip(*grads, strict=True)
    ]
    scatter = sum(
        b * (value - m) ** 2 for b, grad in zip(sizes, grads, strict=True) for value, m in zip(grad, mean, strict=True)
    )
    return sum(m * m for m in mean), scatter / (len(grads) - 1)


@pytest.mark.parametrize("estimator", ["scatter", "harmonic"])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (1, 3), (1, 2, 3), (1, 1, 1, 2)])
def test_both_terms_are_unbiased_over_every_draw(sizes, estimator):
    estimates = [
        of(
            *(group.mean(0) for group in np.split(POPULATION[list(draw)], np.cumsum(sizes)[:-1])),
            sizes=sizes,
            estimator=estimator,
        )
        for draw in itertools.product(range(3), repeat=sum(sizes))
    ]
    assert np.mean([(each.signal, each.noise) for each in estimates], 0) == pytest.approx([5, 28 / 3], rel=1e-13)


@pytest.mark.parametrize("dtype", DTYPES)
@PROPERTY
@given(data=st.data(), sizes=st.lists(st.integers(1, 64), min_size=2, max_size=5))
def test_the_streaming_form_matches_fractions_however_low_the_noise(dtype, data, sizes):
    reach = min(-format_of(dtype).min_exponent, 400)
    size, noise = 2.0 ** data.draw(st.integers(-reach, reach - 1)), 2.0 ** -data.draw(st.integers(0, 50))
    offsets = st.lists(st.integers(-1000, 1000), min_size=3, max_size=3)
    grads = [round_to(size * (1 + noise * np.array(data.draw(offsets)) / 1000), dtype) for _ in sizes]
    squared_mean, noise = exact_terms(grads, sizes)
    windows = [Window(), Window()]
    for index, (grad, examples) in enumerate(zip(grads, sizes, strict=True)):
        windows[index % 2] = add(windows[index % 2], [grad[:1], grad[1:]], examples)
    for result in (estimate([[grad] for grad in grads], sizes), finish(merge(*windows))):
        assert result.noise == pytest.approx(float(noise), rel=1e-13, abs=0)
        assert abs(result.signal - (squared_mean - noise / sum(sizes))) <= 1e-13 * (squared_mean + noise / sum(sizes))


@pytest.mark.parametrize(
    ("window", "status"),
    [
        (of(), "insufficient"),
        (of(2), "insufficient"),
        (of(2, 5, sizes=[3, 0]), "insufficient"),
        (of(1, -1), "unresolved"),
        (of(2, 0), "unresolved"),
        (of(0, 0), "degenerate"),
        (of(1, math.nan, 3), "nonfinite"),
        (of(math.inf), "nonfinite"),
        (of(1.7e308, -1.7e308), "nonfinite"),
    ],
)
def test_a_status_stands_in_for_a_number(window, status):
    assert (window.status, window.scale) == (status, None)


def test_the_scale_does_not_depend_on_the_units():
    assert [of(size, 3 * size).scale for size in (1, 2.0**-600, 2.0**500)] == [2 / 3] * 3
    assert of(0.7, 0.7, 0.7).scale == 0


def test_one_micro_batch_on_each_of_two_replicas_gives_an_estimate():
    replicas = [add(Window(), [np.array([value])]) for value in (1.0, 3.0)]
    assert finish(replicas[0]).status == "insufficient"
    assert finish(merge(*replicas)).scale == 2 / 3
    assert finish(merge(add(Window(), [np.array([np.nan])]), merge(*replicas))).status == "nonfinite"


def test_windows_without_an_estimate_leave_the_smoother_alone():
    assert smoothed([of(2), of(1, 3), of(5), of(1, math.nan), of(2, 3)]) == smoothed([of(1, 3), of(2, 3)])
    assert smoothed([of(2)]).status == "insufficient"


def test_smoothing_variants():
    windows = [of(1, 3), of(2, 3)]
    assert smoothed(windows).signal == pytest.approx((3 + 2 * 6) / 3)
    assert smoothed(windows, smoothing_start="seeded").signal == pytest.approx((3 + 6) / 2)
    assert smoothed(windows, smoothing_clock="micro-batch").signal == pytest.approx((3 + 4 * 6) / 5)
    assert smoothed([windows[0], of(2), windows[1]], after_single="restart").signal == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: of(1, 3, sizes=[1]), "the number of sizes must be"),
        (lambda: of(1, 3, sizes=[1, -1]), "size must be"),
        (lambda: of([1, 2], [3]), "a group's element count must be 2, not 1"),
        (lambda: merge(add(Window(), [np.ones(2)]), add(Window(), [np.ones(1)])), "a group's element count must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        call()


def test_an_estimate_holds_what_its_status_promises():
    assert of() == finish(Window()) == read(Smoother()) == Estimate("insufficient", None, None, None, 0)
    assert of(2) == of(2, estimator="harmonic") == Estimate("insufficient", None, None, None, 1)
    assert of([1, 2], [3, 0], sizes=[2, 2]) == Estimate("ok", 3, 8, 8 / 3, 2)
    assert of(4, 0, sizes=[1, 3]) == Estimate("unresolved", -2, 12, None, 2)
    assert of([], []) == Estimate("degenerate", 0, 0, None, 2)


def test_a_ratio_beyond_float64_is_infinite():
    assert read(Smoother(1e-300, 1e300, 1.0)) == Estimate("ok", 1e-300, 1e300, math.inf, 0)


def test_a_new_window_and_a_new_smoother_hold_nothing():
    assert (Window().examples, Window().groups, Smoother()) == (0, 0, Smoother(0.0, 0.0, 0.0))


def test_the_harmonic_estimator_is_the_two_point_form():
    small, big, small_size, big_size = Fraction(6**2 + 2**2, 2), 3**2, Fraction(3, 2), 4
    signal = (big_size * big - small_size * small) / (big_size - small_size)
    noise = (small - big) / (1 / small_size - Fraction(1, big_size))
    result = of(6, 9, 2, sizes=[1, 0, 3], estimator="harmonic")
    assert (result.signal, result.noise) == (float(signal), float(noise))


def test_a_replica_with_no_group_changes_nothing():
    window = add(add(Window(), [np.ones(1)]), [np.full(1, 3.0)])
    assert finish(merge(window, Window())) == finish(merge(Window(), window)) == Estimate("ok", 3, 2, 2 / 3, 2)


def test_one_bad_replica_spoils_the_pool():
    good = add(Window(), [np.ones(1)])
    bad = add(good, [np.array([np.inf])])
    assert finish(merge(good, bad)).status == finish(merge(bad, good)).status == "nonfinite"


def test_the_noise_is_smoothed_with_the_weights_of_the_signal():
    assert smoothed([of(1, 3), of(2, 3)]).noise == pytest.approx((2 + 2 * 0.5) / 3)
