"""A noise-scale case: windows of groups, each with its mean gradient."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from stepspec.adapters import NoiseConfig, NoiseScaleSubject
from stepspec.conformance.rule import fit_config
from stepspec.conformance.setting import Setting
from stepspec.conformance.text import config_text, numbers
from stepspec.reference.formats import Array, DType
from stepspec.reference.rounding import round_to

NoiseSetting: TypeAlias = Setting[NoiseScaleSubject]

_MOST_LEAVES = 3


@dataclass(frozen=True)
class Group:
    """The mean gradient of `size` examples, `copies` times over."""

    values: tuple[float, ...]
    size: int = 1
    copies: int = 1

    def leaves(self, dtype: DType) -> list[Array]:
        return np.array_split(round_to(self.values, dtype), min(len(self.values), _MOST_LEAVES))


@dataclass(frozen=True)
class NoiseCase:
    config: NoiseConfig
    windows: tuple[tuple[Group, ...], ...]

    def each_window(self) -> list[list[Group]]:
        return [[group for group in window for _ in range(group.copies)] for window in self.windows]


def scalars(*windows: tuple[float, ...], decay: float = 0.0, replicas: int = 1) -> NoiseCase:
    """A case whose gradients are single numbers."""
    groups = tuple(tuple(Group((float(value),)) for value in window) for window in windows)
    return NoiseCase(NoiseConfig(decay, replicas), groups)


def fit(setting: NoiseSetting, case: NoiseCase) -> NoiseCase | None:
    if not setting.subject.takes_sizes:
        case = replace(
            case, windows=tuple(tuple(replace(group, size=1) for group in window) for window in case.windows)
        )
    fitted: NoiseCase | None = fit_config(setting, case)
    return fitted


def describe(case: NoiseCase) -> list[str]:
    windows = [
        f"window {number}: {', '.join(map(_describe_group, window))}" for number, window in enumerate(case.windows, 1)
    ]
    return [config_text(case.config, always=("decay",)), *windows]


def _describe_group(group: Group) -> str:
    size = "" if group.size == 1 else f" of {group.size} examples"
    return ("" if group.copies == 1 else f"{group.copies} times ") + numbers(group.values) + size
