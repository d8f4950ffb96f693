"""Generated clipping cases. Shapes and thresholds come from small pools, since XLA compiles for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from hypothesis import strategies as st

from stepspec.adapters import ClipConfig
from stepspec.conformance.areas.clipping.case import ClipCase, ClipSetting, Leaf
from stepspec.conformance.areas.clipping.edges import extreme_thresholds

Cases = st.SearchStrategy[ClipCase]
Layout = tuple[tuple[int, ...], ...]
# A threshold and a layout: all that a compiled subject is specialised on.
Setup = tuple[float, Layout]

_ONE: Layout = ((2,),)
_TWO: Layout = ((2,), (3, 4))
_SETUPS: list[Setup] = [(1.0, _ONE), (1.0, _TWO), (3.0, _TWO), (0.3, ((2,), (3, 4), (31, 29), (1,)))]

_PATTERNS = st.sampled_from(
    [(1.0,), (-1.0,), (1.0, -1.0), (0.75, 1.0, 0.0), (1.0, -0.5, 0.25, -1.0, 0.0), (-0.25, -1.0, -0.5)]
)
_WEIGHTS = st.sampled_from([(1.0,), (0.5, -1.0, 2.0, 0.125, 4.0), (0.0, 0.125, 0.0), (0.0,)])
_NORM_OVER_THRESHOLD = st.sampled_from([5.0, 0.5, 1.0, 0.999, 1.001, 1.1, 2.0, 0.1, 30.0, 1000.0])
_SEEDS = st.none() | st.integers(0, 999)


@st.composite
def _cases(
    draw: st.DrawFn, setting: ClipSetting, setups: Sequence[Setup], sizes: Sequence[float] | None = None
) -> ClipCase:
    """Draw a case whose global norm is near a multiple of the threshold, or whose elements are near one of `sizes`."""
    threshold, layout = draw(st.sampled_from(setups))
    if sizes is None:
        elements = max(1, sum(map(math.prod, layout)))
        aim = draw(_NORM_OVER_THRESHOLD) * (threshold if 0 < threshold < math.inf else 1.0)
        size = aim / math.sqrt(elements)
        if setting.dtype == "float16":
            size = min(max(size, 2.0**-4), 32 / math.sqrt(elements))
    else:
        size = draw(st.sampled_from(sizes))
    seed = draw(_SEEDS)
    leaves = []
    for shape in layout:
        values = tuple(size * value for value in draw(_PATTERNS))
        weights = draw(_WEIGHTS) if setting.subject.kind == "adaptive" else (1.0,)
        leaves.append(Leaf(values, shape, seed, weights=weights))
    weight_floor = 0.25 if setting.dtype == "float16" and setting.subject.kind == "adaptive" else 1e-3
    return ClipCase(ClipConfig(threshold, weight_floor=weight_floor), tuple(leaves))


def _with_one_leaf(cases: Cases, change: Callable[[Leaf, int], Leaf]) -> Cases:
    """Apply `change` to one randomly drawn leaf of each case, with a randomly drawn flat index in that leaf."""

    @st.composite
    def changed(draw: st.DrawFn) -> ClipCase:
        case = draw(cases)
        leaves, index = list(case.leaves), draw(st.integers(0, len(case.leaves) - 1))
        leaves[index] = change(leaves[index], draw(st.integers(-1, max(0, math.prod(leaves[index].dense_shape) - 2))))
        return replace(case, leaves=tuple(leaves))

    return changed()


def _in_orders(setting: ClipSetting, cases: Cases, *orders: float) -> Cases:
    if "order" not in setting.subject.domain.free:
        return cases
    return st.builds(
        lambda case, order: replace(case, config=replace(case.config, order=order)), cases, st.sampled_from(orders)
    )


def ordinary(setting: ClipSetting) -> Cases:
    cases = _cases(setting, _SETUPS)
    return cases | _with_one_leaf(cases, lambda leaf, index: replace(leaf, spike=(index, -8 * leaf.values[0])))


def norm_order(setting: ClipSetting) -> Cases:
    return _in_orders(setting, ordinary(setting), 1.0, math.inf, 3.0, 1.5, 4.0)


def zero_gradient(setting: ClipSetting) -> Cases:
    cases = _with_one_leaf(_cases(setting, _SETUPS[:2]), lambda leaf, _: replace(leaf, values=(0.0,)))
    return _in_orders(setting, cases, 2.0, 1.0, math.inf)


def at_threshold(threshold: float) -> Callable[[ClipSetting], Cases]:
    return lambda setting: _cases(setting, [(threshold, _ONE)])


def nonfinite(setting: ClipSetting) -> Cases:
    def nonfinite(bad: float) -> Cases:
        return _with_one_leaf(_cases(setting, _SETUPS[1:]), lambda leaf, index: replace(leaf, spike=(index, bad)))

    return _in_orders(setting, st.one_of(*map(nonfinite, (math.nan, math.inf, -math.inf))), 2.0, 1.0, math.inf)


def half_range(setting: ClipSetting) -> Cases:
    setups = [(1.0, _ONE), (1.0, _TWO), (1000.0, _ONE), (1e-3, _ONE)]
    return _cases(setting, setups, [2.0**exponent for exponent in (8, 7, 10, 13, 15, -8, -11, -13, -16, -20)])


def full_range(setting: ClipSetting) -> Cases:
    top = 1 - setting.format.min_exponent
    sizes = [2.0 ** (sign * exponent) for exponent in (top // 2 + 1, top * 3 // 4, top - 6) for sign in (1, -1)]
    return _cases(setting, [(1.0, _ONE), (1.0, _TWO), *((c, _ONE) for c in extreme_thresholds(setting))], sizes)


def many_leaves(setting: ClipSetting) -> Cases:
    copies = [40] if setting.mode.compiled else [40, 130, 257]

    def spread(first: float, rest: float, count: int) -> ClipCase:
        return ClipCase(ClipConfig(), (Leaf((first,)), Leaf((rest,), copies=count)))

    sizes = st.sampled_from([1.0, -0.3, 0.02, 1.7])
    return st.builds(spread, sizes | st.just(30.0), sizes, st.sampled_from(copies))


def huge_leaf(setting: ClipSetting) -> Cases:
    return _cases(setting, [(1.0, ((1031, 1021),))], [2.0**-4, 0.07])


def mixed_dtypes(setting: ClipSetting) -> Cases:
    return _with_one_leaf(_cases(setting, _SETUPS[1:2]), lambda leaf, _: replace(leaf, dtype="float32"))


def sparse(setting: ClipSetting) -> Cases:
    def with_rows(case: ClipCase, rows: list[int]) -> ClipCase:
        # One sign for each column, so that repeated slices cannot cancel.
        return replace(
            case, leaves=(case.leaves[0], replace(case.leaves[1], values=case.leaves[1].values[:2], rows=tuple(rows)))
        )

    return st.builds(with_rows, _cases(setting, _SETUPS[1:2]), st.lists(st.integers(0, 2), min_size=3, max_size=3))


def absent_leaf(setting: ClipSetting) -> Cases:
    return _with_one_leaf(_cases(setting, _SETUPS[1:2]), lambda leaf, _: replace(leaf, absent=True))


def no_gradient(setting: ClipSetting) -> Cases:
    return st.builds(lambda count: ClipCase(ClipConfig(), (Leaf(absent=True),) * count), st.integers(0, 3))


def empty_leaf(setting: ClipSetting) -> Cases:
    return _in_orders(setting, _cases(setting, [(1.0, ((0,), (2,)))]), 2.0, 1.0, math.inf)


def scalar_leaf(setting: ClipSetting) -> Cases:
    return _in_orders(setting, _cases(setting, [(1.0, ((), (2,)))]), 2.0, 1.0, math.inf)


def iterator(setting: ClipSetting) -> Cases:
    return ordinary(setting).map(lambda case: replace(case, iterator=True))
