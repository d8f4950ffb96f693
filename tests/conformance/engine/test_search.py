"""The search survives a release of Hypothesis whose private constants have changed."""

import pytest
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from stepspec.conformance.engine import hypothesis_constants
from stepspec.conformance.engine.search import search


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    hypothesis_constants.patch_works.cache_clear()
    yield
    hypothesis_constants.patch_works.cache_clear()


def test_the_patch_fits_the_pinned_release():
    assert hypothesis_constants.patch_works()


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(hypothesis_constants, "_PRIVATE_MODULE", "hypothesis.internal.moved_away"),
        lambda patch: patch.setattr(hypothesis_constants, "_PRIVATE_MODULE", "hypothesis.internal"),
        lambda patch: patch.setattr(providers, "Constants", lambda required: None),
    ],
    ids=["the module is gone", "the names are gone", "the replacement no longer fits"],
)
def test_the_search_still_finds_and_shrinks(change, monkeypatch):
    original, failing = providers._get_local_constants, []
    change(monkeypatch)

    def fails(case):
        failing.extend([case] * (case >= 10))
        return case >= 10

    search(st.integers(0, 1000), fails, seed=0, cases=40, shrink_calls=100)
    assert (hypothesis_constants.patch_works(), min(failing)) == (False, 10)
    assert providers._get_local_constants is original
