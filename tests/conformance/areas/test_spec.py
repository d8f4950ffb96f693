"""The prose and the checks are held to one list of rules."""

import doctest
import re
from dataclasses import fields

import pytest

from stepspec.conformance.areas.catalog import AREAS
from stepspec.conformance.core.spec import prose, statements

pytestmark = pytest.mark.parametrize("area", AREAS)


def test_prose_and_checks_list_the_same_rules_in_the_same_order(area):
    headings = re.findall(r"^### (\d+)\. (\S+)", prose(area), re.M)
    assert headings == [(str(number), rule.id) for number, rule in enumerate(AREAS[area].rules, 1)]
    assert list(statements(area)) == [rule.id for rule in AREAS[area].rules]


def test_every_variant_is_in_the_table(area):
    table = prose(area).partition("## Variants")[2].partition("## Tolerance")[0]
    assert re.findall(r"^\| `(\w+)` \|", table, re.M) == [field.name for field in fields(AREAS[area].reference_variant)]


def test_the_worked_examples_are_right(area):
    examples = doctest.DocTestParser().get_doctest(prose(area), {}, area, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert failed == 0
    assert attempted > 0
