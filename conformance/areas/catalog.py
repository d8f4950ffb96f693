"""Every area and rule."""

from typing import Any

from stepspec.conformance.areas.accumulation.rules import ACCUMULATION
from stepspec.conformance.areas.clipping.rules import CLIPPING
from stepspec.conformance.areas.loss_scale.rules import LOSS_SCALE
from stepspec.conformance.areas.noise_scale.rules import NOISE_SCALE
from stepspec.conformance.areas.schedule.rules import SCHEDULE
from stepspec.conformance.areas.step.rules import STEP
from stepspec.conformance.core.rule import Area, Rule
from stepspec.conformance.core.spec import Statement, statements

_ALL: list[Area[Any, Any]] = [CLIPPING, LOSS_SCALE, SCHEDULE, NOISE_SCALE, ACCUMULATION, STEP]

AREAS: dict[str, Area[Any, Any]] = {area.name: area for area in _ALL}
RULES: dict[str, Rule[Any, Any]] = {rule.id: rule for area in _ALL for rule in area.rules}
# The first rule of each area holds ordinary input to the reference.
MAIN_RULES = frozenset(area.rules[0].id for area in _ALL)
_AREA_OF = {rule.id: area for area in _ALL for rule in area.rules}


def area_of(rule_id: str) -> Area[Any, Any]:
    return _AREA_OF[rule_id]


def statement_of(rule_id: str) -> Statement:
    return statements(_AREA_OF[rule_id].name)[rule_id]
