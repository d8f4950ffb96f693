import math
from fractions import Fraction

import numpy as np
import pytest

from stepspec.reference.wide import Wide, sum_of_squares, wide_norm


@pytest.mark.parametrize(("order", "norm"), [(1, 12), (2, math.sqrt(50)), (3, 6), (math.inf, 5)])
def test_each_row_has_a_norm_of_its_own(order, norm):
    sizes = np.array([[2.0**900], [2.0**-900], [0.0]])
    norms = wide_norm(sizes * [3, -4, 5], order, axes=[1]).times(1.0)
    np.testing.assert_allclose(norms, sizes * norm, rtol=1e-15, strict=True)


def test_zero_adds_nothing_to_a_number_below_float64():
    tiny = Wide.of(2.0**-1000) * Wide.of(2.0**-1000)
    assert ((tiny + Wide.of(0.0)) / tiny).times(1.0) == 1


def test_zero_times_infinity_sets_off_no_numpy_error():
    with np.errstate(all="raise"):
        assert np.isnan(Wide.of(0.0).times(math.inf))


def test_a_narrow_number_is_widened():
    assert (Wide.of(np.float16(1)) / Wide.of(np.float16(3))).times(1.0).item() == 1 / 3


def test_sums_of_squares_beyond_float64():
    assert sum_of_squares(np.array([3.0, -4.0]) * 2.0**1000) == 25 * Fraction(2) ** 2000
    assert sum_of_squares(np.zeros(0)) == 0
