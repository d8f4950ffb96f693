"""Finds the part of `stepspec.safe` to recommend for a failure. A test checks that each passes those rules."""

from stepspec.adapters import JAX, TENSORFLOW, TORCH, Subject
from stepspec.adapters.builtin import builtin_of
from stepspec.conformance.areas.catalog import AREAS, RULES

_MODULES = {TORCH: "torch", JAX: "jax", TENSORFLOW: "tensorflow"}


def drop_in_for(subject: Subject, rule: str) -> str | None:
    area, module = AREAS[subject.area], _MODULES.get(subject.framework, "")
    if module not in area.drop_ins or module in RULES[rule].no_drop_in or not area.has_drop_in(subject):
        return None
    if subject.name.startswith("stepspec.safe."):
        return None
    usual, library = f"stepspec.safe.{module}.{area.drop_ins[module]}", builtin_of(subject)
    return library.drop_in(usual, rule) if library else usual
