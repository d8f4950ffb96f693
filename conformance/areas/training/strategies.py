"""Generated training cases. Configs come from small pools, since XLA compiles for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from stepspec.adapters import StepConfig
from stepspec.conformance.areas.training.case import Micro, TrainCase, TrainSetting

Cases = st.SearchStrategy[TrainCase]

_TIMES = st.sampled_from([1.0, 3.0, 0.25, 0.7, 6.0])
_POISONED = st.builds(Micro, poison=st.sampled_from([math.inf, math.nan, -math.inf]), position=st.integers(0, 2))


@st.composite
def _cases(
    draw: st.DrawFn, /, configs: Sequence[StepConfig], traits: tuple[str, ...], fixed: dict[str, Any]
) -> TrainCase:
    config = draw(st.sampled_from(configs))
    count = config.accumulate * draw(st.integers(2, 5) if config.accumulate < 8 else st.just(1))
    count -= draw(st.integers(1, config.accumulate - 1)) if "short-window" in traits else 0
    size = st.sampled_from([1, 3, 2, 50]) if "sizes" in traits else st.just(1)
    history = draw(st.lists(st.builds(Micro, _TIMES, size), min_size=min(count, 20), max_size=min(count, 20)))
    history[-1] = replace(history[-1], copies=count - len(history) + 1)
    if "overflow" in traits:
        # The last window stays clean, to show what the overflows left behind.
        overflowed = draw(st.sets(st.integers(0, count - config.accumulate - 1), min_size=1, max_size=2))
        for index in overflowed:
            history[index] = draw(_POISONED)
        after = (max(overflowed) // config.accumulate + 1) * config.accumulate
        history[after] = replace(history[after], zero_weights=True)
    for flag in (flag for flag in ("resume", "interlude", "absent") if flag in traits):
        index = draw(st.integers(0 if flag == "absent" else 1, count - 1))
        flagged: dict[str, Any] = {flag: True}
        history[index] = replace(history[index], **flagged)
    return TrainCase(config, tuple(history), **fixed)


def over(*configs: StepConfig, traits: tuple[str, ...] = (), **fixed: Any) -> Callable[[TrainSetting], Cases]:
    """Build a strategy for histories with these `traits`, under one of `configs`. `fixed` sets fields of the case."""
    return lambda setting: _cases(configs, traits, fixed)
