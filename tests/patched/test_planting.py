"""Tests the fault-planting code itself, on a function from the standard library."""

from dataclasses import replace
from textwrap import fill

import pytest

from patched.catalog import FAULTS, Fault
from patched.planting import StaleFault, planted
from stepspec.adapters.builtin import builtin_targets

LOUD = Fault("none", "loud", "textwrap:fill", "return w.fill(text)", "return w.fill(text).upper()", "", "")


def test_a_fault_reaches_a_name_that_was_imported_before_it_and_is_undone():
    with planted(LOUD):
        assert fill("a") == "A"
    assert fill("a") == "a"


@pytest.mark.parametrize("old", ["no such code", "width", "paragraph"], ids=["absent", "twice", "in the docstring"])
def test_a_substring_must_be_in_the_code_once(old):
    with pytest.raises(StaleFault), planted(replace(LOUD, old=old)):
        pass


def test_every_library_has_faults_with_names_of_their_own():
    assert {fault.target for fault in FAULTS} == {name for name in builtin_targets() if not name.startswith("safe-")}
    assert len({(fault.target, fault.id) for fault in FAULTS}) == len(FAULTS)
