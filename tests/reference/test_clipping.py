import itertools
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepspec.reference import clipping
from stepspec.reference.blocks import BLOCK
from stepspec.reference.formats import DTYPES, format_of
from stepspec.reference.parameters import Sparse
from stepspec.reference.rounding import round_to
from support import PROPERTY

mpmath.mp.dps = 60


def magnitudes(dtype):
    target = format_of(dtype)
    exponents = st.integers(target.min_exponent - target.precision + 1, 1 - target.min_exponent)
    return st.builds(math.ldexp, st.floats(1, 1.99), exponents)


@st.composite
def leaves(draw, dtype):
    """Anywhere in the dtype's range, with elements of one size or of any."""
    size = draw(magnitudes(dtype))
    element = st.floats(-1, 1).map(lambda share: share * size) | magnitudes(dtype)
    return [round_to(values, dtype) for values in draw(st.lists(st.lists(element, max_size=4), min_size=1, max_size=3))]


def exact(leaf):
    return [mpmath.mpf(value) for value in leaf.astype(np.float64).ravel().tolist()]


def exact_norm(values, order=2):
    if order == math.inf:
        return max(map(abs, values), default=mpmath.mpf(0))
    return mpmath.fsum(abs(value) ** order for value in values) ** (1 / mpmath.mpf(order))


def assert_rounded(result, values, limit, norm, dtype):
    """Correctly rounded, but for float64's own error; in float64, within the 4 units that the spec states."""
    target = format_of(dtype)
    assert result.dtype == target.numpy
    for observed, value in zip(exact(result), values, strict=True):
        real = value * limit / norm if norm > limit else value
        unit = max(mpmath.ldexp(1, mpmath.frexp(real)[1] - target.precision) if real else 0, target.smallest_subnormal)
        assert abs(observed - real) <= unit * mpmath.mpf(4 if dtype == "float64" else 0.500001)


@pytest.mark.parametrize("dtype", DTYPES)
@PROPERTY
@given(data=st.data(), order=st.sampled_from([1, 2, 3, 1.5, 500, math.inf]), eps=st.sampled_from([0, 1e-6]))
def test_norm_clipping_is_the_real_number_rounded_once(dtype, data, order, eps):
    grads, threshold = data.draw(leaves(dtype)), data.draw(magnitudes(dtype) | st.sampled_from([0.0, math.inf]))
    total = exact_norm([value for leaf in grads for value in exact(leaf)], order)
    together = clipping.clip_by_global_norm(iter(grads), threshold, order, eps)
    apart = clipping.clip_by_tensor_norm(grads, threshold, order, eps)
    for leaf, jointly, alone in zip(grads, together, apart, strict=True):
        assert_rounded(jointly, exact(leaf), threshold, total + eps, dtype)
        assert_rounded(alone, exact(leaf), threshold, exact_norm(exact(leaf), order) + eps, dtype)
    assert clipping.global_norm(grads, order) == pytest.approx(float(total), rel=1e-15, abs=1e-323)


@pytest.mark.parametrize("dtype", DTYPES)
@PROPERTY
@given(data=st.data())
def test_rms_and_adaptive_clipping_are_the_real_number_rounded_once(dtype, data):
    leaf, threshold = data.draw(leaves(dtype))[0], data.draw(magnitudes(dtype))
    weight = round_to([data.draw(magnitudes(dtype)) for _ in leaf], dtype)
    values, norm = exact(leaf), exact_norm(exact(leaf))
    [by_rms] = clipping.clip_by_tensor_rms([leaf], threshold)
    assert_rounded(by_rms, values, threshold, norm / mpmath.sqrt(max(leaf.size, 1)), dtype)
    [adaptive] = clipping.clip_adaptive([leaf], [weight], threshold)
    assert_rounded(adaptive, values, threshold * max(exact_norm(exact(weight)), mpmath.mpf(1e-3)), norm, dtype)


def test_adaptive_units_follow_the_declared_axis():
    grads, weights = [np.array([[3.0, 0.0], [4.0, 0.5]])], [np.array([[1.0, 0.0], [0.0, 1.0]])]
    np.testing.assert_allclose(clipping.clip_adaptive(grads, weights, 1.0)[0], [[0.6, 0.0], [0.8, 0.5]])
    by_row = [[1.0, 0.0], np.array([4.0, 0.5]) / math.hypot(4, 0.5)]
    np.testing.assert_allclose(clipping.clip_adaptive(grads, weights, 1.0, unit_axis="first")[0], by_row)
    shapes = [(), (5,), (1, 5), (2, 3), (2, 3, 4), (2, 3, 4, 5)]
    assert [clipping.unit_axes(shape, "last-multihead") for shape in shapes] == [
        (),
        (0,),
        (0, 1),
        (0,),
        (0,),
        (0, 1, 2),
    ]


def test_the_norm_floor_shrinks_a_tiny_unit_further():
    [clipped] = clipping.clip_adaptive([np.array([3e-7, 4e-7])], [np.zeros(2)], 1e-4, norm_floor=1e-6)
    np.testing.assert_allclose(clipped, [3e-8, 4e-8])


def test_value_clipping_keeps_nan_and_clamps_infinity():
    [clipped] = clipping.clip_by_value([np.float16([np.nan, -np.inf, 0.25, 3])], 0.3)
    np.testing.assert_array_equal(clipped, np.float16([np.nan, -0.3, 0.25, 0.3]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nonfinite_element_spoils_its_scope_alone(bad):
    grads = [np.array([bad, 1.0]), np.array([3.0, 4.0])]
    assert np.isnan(clipping.clip_by_global_norm(grads, 1.0)).all()
    np.testing.assert_allclose(clipping.clip_by_tensor_norm(grads, 1.0), [[np.nan, np.nan], [0.6, 0.8]])


def test_absent_empty_scalar_and_mixed_leaves_keep_their_form():
    clipped = clipping.clip_by_global_norm([None, np.zeros((0, 3)), np.array(3, np.float16), np.float32([4])], 1.0)
    assert clipped[0] is None
    assert [(leaf.shape, leaf.dtype.name) for leaf in clipped[1:]] == [
        ((0, 3), "float64"),
        ((), "float16"),
        ((1,), "float32"),
    ]
    assert (clipped[2], clipped[3]) == (np.float16(0.6), np.float32(0.8))
    assert (clipping.clip_by_global_norm([], 1.0), clipping.global_norm([None])) == ([], 0.0)


def test_repeated_slices_add_up_without_cancelling():
    slices = Sparse(np.array([1, 1, 0, 1]), np.float32([[1e30, 2], [1, 2], [5, 6], [-1e30, 2]]), (3, 2))
    np.testing.assert_array_equal(clipping.dense(slices), [[5, 6], [1, 6], [0, 0]])


def test_many_half_precision_leaves_and_a_huge_one():
    assert clipping.global_norm([round_to([1.0], "bfloat16")] * 1024) == 32
    assert clipping.global_norm([np.full(2**22, 0.1, np.float32)]) == pytest.approx(
        2048 * float(np.float32(0.1)), 1e-15
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: clipping.clip_by_global_norm([np.ones(2)], -1.0), "threshold must be zero or more"),
        (lambda: clipping.clip_by_value([np.ones(2)], math.nan), "threshold must be zero or more"),
        (lambda: clipping.global_norm([np.ones(2)], 0.5), "order must be at least 1"),
        (lambda: clipping.clip_by_global_norm([np.ones(2)], 1.0, eps=-1.0), "eps must be"),
        (lambda: clipping.clip_by_global_norm([np.ones(2, int)], 1.0), "dtype must be one of"),
        (lambda: clipping.global_norm([np.ones(2, complex)]), "a gradient must be real"),
        (lambda: clipping.clip_adaptive([np.ones(2)], [np.ones(3)], 1.0), "the shape of a weight must be"),
        (lambda: clipping.clip_by_tensor_rms([np.ones(2)], 1.0, eps=math.inf), "eps must be"),
        (lambda: clipping.clip_adaptive([], [], 1.0, weight_floor=0.0), "weight_floor must be"),
        (lambda: clipping.clip_adaptive([], [], 1.0, weight_floor=math.inf), "weight_floor must be"),
        (lambda: clipping.clip_adaptive([np.ones(2)], [np.ones(2)], 1.0, norm_floor=-1.0), "norm_floor must be"),
        (lambda: Sparse(np.array([2]), np.ones(1), (2,)), "indices must be from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        call()


@pytest.mark.parametrize("order", [1.0, 2.0, 3.0, math.inf])
@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 100.0), ("bfloat16", 1e30), ("float32", 1e-30), ("float64", 1e300)]
)
def test_a_gradient_of_many_blocks_is_clipped_as_one_vector(dtype, size, order):
    value, shapes = float(round_to(size, dtype)), [(BLOCK - 1,), (), (0,), (3, BLOCK // 2), (BLOCK + 5,)]
    grads = [round_to(np.full(shape, value), dtype).T for shape in shapes]
    grads[-1][-1] = -2 * value
    count = sum(grad.size for grad in grads)
    relative = 2 if order == math.inf else (count - 1 + 2**order) ** (1 / order)
    clipped = clipping.clip_by_global_norm(grads, value, order)
    assert [leaf.shape for leaf in clipped] == [grad.shape for grad in grads]
    flat = np.concatenate([leaf.astype(np.float64).ravel() for leaf in clipped])
    expected = round_to([-2 * value / relative, value / relative], dtype).astype(np.float64)
    assert np.unique(flat) == pytest.approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_element_in_a_later_block_spoils_the_first(bad):
    grads = [np.ones(BLOCK, np.float32), np.full(BLOCK, bad, np.float32)]
    assert np.isnan(clipping.clip_by_global_norm(grads, 1.0)[0]).all()


KINDS = {
    "global-norm": clipping.clip_by_global_norm,
    "tensor-norm": clipping.clip_by_tensor_norm,
    "tensor-rms": clipping.clip_by_tensor_rms,
    "value": clipping.clip_by_value,
    "adaptive": lambda grads, threshold: clipping.clip_adaptive(grads, [np.full(4, 0.5)] * len(grads), threshold),
}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("global-norm", [0.75, 0, 1, 0]),
        ("tensor-norm", [0.75, 0, 1, 0]),
        ("tensor-rms", [1.5, 0, 2, 0]),
        ("value", [1.25, 0, 1.25, 0]),
        ("adaptive", [0.75, 0, 1, 0]),
    ],
)
def test_every_kind_takes_slices_and_absent_leaves(kind, expected):
    slices = Sparse(np.array([0, 2, 0]), np.float16([1, 4, 2]), (4,))
    absent, clipped = KINDS[kind]([None, slices], 1.25)
    assert (absent, clipped.tolist(), clipped.dtype) == (None, expected, np.float16)


def test_a_leaf_may_be_a_list():
    assert clipping.clip_by_global_norm([[3.0, 4.0]], 2.5)[0].tolist() == [1.5, 2]


def test_slices_that_add_up_beyond_float64_keep_their_sign():
    slices = Sparse(np.array([0, 0]), np.array([[1e308, -1e308, math.inf], [1e308, -1e308, -1.0]]), (1, 3))
    assert clipping.dense(slices).tolist() == [[math.inf, -math.inf, math.inf]]


def test_eps_is_added_to_the_norm_of_each_leaf():
    assert clipping.clip_by_tensor_norm([np.array([3.0, 4.0])], 3.0, eps=1.0)[0].tolist() == [1.5, 2]
    assert clipping.clip_by_tensor_rms([np.array([1.0, 7.0])], 3.0, eps=1.0)[0].tolist() == [0.5, 3.5]


def test_by_default_a_tiny_unit_of_zero_weights_is_held_to_the_weight_floor():
    np.testing.assert_allclose(clipping.clip_adaptive([np.array([3e-7, 4e-7])], [np.zeros(2)], 1e-4)[0], [6e-8, 8e-8])


def test_each_gradient_needs_its_weight():
    with pytest.raises(ValueError, match="shorter"):
        clipping.clip_adaptive([np.ones(2)] * 2, [np.ones(2)], 1.0)


def test_a_factor_below_the_range_of_float64_still_applies():
    [clipped] = clipping.clip_by_global_norm([np.array([3.0, 4.0]) * 2.0**1000], 5 * 2.0**-1000)
    assert clipped.tolist() == pytest.approx([3 * 2.0**-1000, 4 * 2.0**-1000], rel=1e-15, abs=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_ends_of_the_range_set_off_no_numpy_error(dtype):
    top, bottom = format_of(dtype).largest, format_of(dtype).smallest_subnormal
    extremes = [[0, 0, 0, 0], [top, top, bottom, 1], [math.inf, top, top, 0], [math.nan, top, 0, 0]]
    for leaf in round_to(extremes, dtype):
        with np.errstate(all="raise"):
            for clip, threshold in itertools.product(KINDS.values(), [0.0, 1e-3, math.inf]):
                clip([leaf], threshold)
            for order in (1, 2, 3):
                clipping.global_norm([leaf], order)
