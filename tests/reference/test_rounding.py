import itertools
import math
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.reference.formats import DTYPES, format_of
from stepspec.reference.rounding import round_to
from support import PROPERTY


def nearest(value, dtype):
    """Round to nearest, ties to even, in rational arithmetic."""
    target = format_of(dtype)
    spacing = Fraction(2) ** (max(math.frexp(value)[1] - 1, target.min_exponent) - target.precision + 1)
    rounded = round(Fraction(value) / spacing) * spacing
    return float(rounded) if abs(rounded) <= target.largest else math.copysign(math.inf, value)


@pytest.mark.parametrize("dtype", DTYPES)
def test_formats_agree_with_finfo(dtype):
    ours, theirs = format_of(dtype), ml_dtypes.finfo(format_of(dtype).numpy)
    assert (ours.largest, ours.smallest_normal) == (float(theirs.max), float(theirs.smallest_normal))
    assert (ours.smallest_subnormal, 2 * ours.unit_roundoff) == (float(theirs.smallest_subnormal), float(theirs.eps))


@pytest.mark.parametrize("dtype", DTYPES[:3])
@PROPERTY
@given(data=st.data())
def test_rounds_once_beside_a_tie(dtype, data):
    target = format_of(dtype)
    halves = data.draw(st.integers(0, 2 ** (target.precision + 1)))
    exponent = data.draw(st.integers(target.min_exponent, 1 - target.min_exponent)) - target.precision
    nudge = data.draw(st.sampled_from([0, 2.0**-20, -(2.0**-20)]))
    value = math.ldexp(halves + nudge, exponent) * data.draw(st.sampled_from([1, -1]))
    rounded = round_to(value, dtype)
    assert (float(rounded), rounded.dtype) == (nearest(value, dtype), target.numpy)


def test_bfloat16_is_not_rounded_through_float32():
    assert float(round_to(1 + 2**-8 + 2**-40, "bfloat16")) == 1 + 2**-7


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values_are_kept(dtype):
    rounded = round_to([np.inf, -np.inf, np.nan, -0.0], dtype).astype(np.float64)
    np.testing.assert_array_equal(rounded, [np.inf, -np.inf, np.nan, 0.0])
    assert np.signbit(rounded[3])


def test_an_unknown_dtype_is_refused():
    with pytest.raises(ValueError, match=r"dtype must be one of float16.* not int32"):
        round_to(1.0, "int32")


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_rounds_once_beside_the_subnormal_ties(dtype):
    target = format_of(dtype)
    for halves, nudge in itertools.product([1, 2, 3, 5, 2**target.precision - 1], [0, 2.0**-30, -(2.0**-30)]):
        value = (halves + nudge) * target.smallest_subnormal / 2
        assert float(round_to(value, dtype)) == nearest(value, dtype)


def test_a_narrow_number_is_not_rounded_in_its_own_dtype():
    assert float(round_to(np.float16(65504), "bfloat16")) == 65536


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_leaving_the_range_sets_off_no_numpy_error(dtype):
    signalling_nan = np.uint64(0x7FF0_0000_0000_0001).view(np.float64)
    with np.errstate(all="raise"):
        rounded = round_to([1e300, -1e300, 1e-300, signalling_nan], dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(rounded.astype(np.float64), [np.inf, -np.inf, 0, np.nan])


def test_bfloat16_needs_no_earlier_import_of_ml_dtypes():
    code = "from stepspec.reference.formats import BFLOAT16; print(BFLOAT16.numpy)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stdout.strip()
        == "bfloat16"
    )
