"""Generated loss-scale cases. Intervals and factors come from a small pool, since XLA compiles for each."""

import math
from dataclasses import replace

from hypothesis import strategies as st

from stepspec.adapters import ScalerConfig
from stepspec.conformance.areas.loss_scale.case import ScalerCase, ScalerSetting, Steps, finite, overflow
from stepspec.conformance.areas.loss_scale.edges import RANKED_SHAPES, SHARDED_SHAPES, SHORT, UNEVEN

Cases = st.SearchStrategy[ScalerCase]

_CONFIGS = st.builds(
    lambda config, scale: replace(config, initial_scale=scale),
    st.sampled_from([SHORT, UNEVEN, ScalerConfig(growth_interval=5, growth_factor=4.0, backoff_factor=0.75)]),
    st.sampled_from([1024.0, 256.0, 3000.0, 4096.0]),
)
_POISONS = st.sampled_from([math.inf, math.nan, -math.inf])
_FINITE = st.builds(Steps, st.integers(1, 7), st.sampled_from([1.0, -1.0, 0.3, 0.0625, 5.0]))
_OVERFLOWS = st.builds(Steps, st.integers(1, 2), st.just(1.0), _POISONS, st.integers(-1, 135))
_HISTORIES = st.lists(st.tuples(_OVERFLOWS, _FINITE), min_size=1, max_size=3).flatmap(
    lambda pairs: st.sampled_from([1, 0]).map(lambda first: tuple(steps for pair in pairs for steps in pair)[first:])
)


def ordinary(setting: ScalerSetting) -> Cases:
    return st.builds(ScalerCase, _CONFIGS, _HISTORIES)


def skip(setting: ScalerSetting) -> Cases:
    history = st.lists(_OVERFLOWS | st.just(finite()), min_size=3, max_size=5).map(tuple)
    return st.builds(ScalerCase, st.just(replace(SHORT, initial_scale=4096.0)), history, st.just(RANKED_SHAPES))


def hysteresis(setting: ScalerSetting) -> Cases:
    config = st.builds(replace, st.just(replace(SHORT, initial_scale=8192.0)), hysteresis=st.integers(2, 4))
    bursts = st.builds(overflow, st.integers(1, 3)) | st.builds(finite, st.integers(1, 4))
    return st.builds(ScalerCase, config, st.lists(bursts, min_size=3, max_size=8).map(tuple))


def long_streak(setting: ScalerSetting) -> Cases:
    def streak(scale: float, before: int, length: int, poison: float) -> ScalerCase:
        return ScalerCase(
            replace(SHORT, initial_scale=scale), (finite(before), Steps(length, poison=poison), finite(5))
        )

    scales, lengths = st.sampled_from([1.0, 1024.0, 3000.0]), st.integers(20, 60) | st.integers(120, 170)
    return st.builds(streak, scales, st.integers(1, 4), lengths, _POISONS)


def configured_floor(setting: ScalerSetting) -> Cases:
    def floored(config: ScalerConfig, floor: float, length: int, history: tuple[Steps, ...]) -> ScalerCase:
        return ScalerCase(replace(config, floor=floor), (overflow(length), *history, overflow(length)))

    return st.builds(floored, _CONFIGS, st.sampled_from([8.0, 0.25, 3.0, 200.0]), st.integers(6, 16), _HISTORIES)


def half_floor(setting: ScalerSetting) -> Cases:
    return st.integers(42, 100).map(lambda length: ScalerCase(ScalerConfig(), (overflow(length), finite())))


def ceiling(setting: ScalerSetting) -> Cases:
    def climbing(config: ScalerConfig, scale: float) -> ScalerCase:
        return ScalerCase(replace(config, initial_scale=scale), (Steps(4 * config.growth_interval + 4, 0.25),))

    return st.builds(climbing, _CONFIGS, st.sampled_from([2.0**125, 2.0**127, 1e38]))


def configured_ceiling(setting: ScalerSetting) -> Cases:
    def capped(config: ScalerConfig, headroom: float, history: tuple[Steps, ...]) -> ScalerCase:
        return ScalerCase(replace(config, ceiling=config.initial_scale * headroom), (finite(12), *history))

    return st.builds(capped, _CONFIGS, st.sampled_from([1.0, 2.0, 2.5]), _HISTORIES)


def overflow_fraction(setting: ScalerSetting) -> Cases:
    config = st.builds(replace, _CONFIGS, overflow_fraction=st.sampled_from([0.25, 0.1, 0.5, 1.0]))
    return st.builds(ScalerCase, config, _HISTORIES)


def abort(setting: ScalerSetting) -> Cases:
    config = st.builds(replace, _CONFIGS, abort_scale=st.sampled_from([3.0, 8.0, 100.0]))
    return st.builds(ScalerCase, config, _HISTORIES.map(lambda history: (*history, overflow(16))))


def any_rank(setting: ScalerSetting) -> Cases:
    placements = st.sampled_from([("split",), ("first", "last", "last"), ("split", "replicated", "split")])
    config = st.builds(replace, st.just(SHORT), placements=placements, rank=st.sampled_from([0, -1]))
    return st.builds(ScalerCase, config, _HISTORIES, st.just(SHARDED_SHAPES))


@st.composite
def resume(draw: st.DrawFn, setting: ScalerSetting) -> ScalerCase:
    kinds = (ordinary, hysteresis, configured_floor, configured_ceiling, overflow_fraction)
    case = draw(st.one_of([kind(setting) for kind in kinds]))
    cut = draw(st.integers(0, len(case.each_step())))
    return replace(case, history=(*case.history, finite(case.config.growth_interval + 1), overflow()), resume_at=cut)
