"""Keeps Hypothesis from drawing constants out of whichever local modules are imported.

Those would make the generated cases depend on how stepspec is installed, and Hypothesis caches them on disk. It has no
setting for this, so a private function is replaced. If a release changes that function, the search runs without the
patch: its verdicts are as sound, but another installation may draw other cases.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import hypothesis
from hypothesis import strategies as st

_PRIVATE_MODULE = "hypothesis.internal.conjecture.providers"


def without_local_constants() -> AbstractContextManager[None]:
    return _patched() if patch_works() else nullcontext()


@cache
def patch_works() -> bool:
    """Whether this release of Hypothesis has the private names, and still draws values with the patch in place."""

    @hypothesis.seed(0)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=5,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    # Enough draws that some are constants, which Hypothesis picks about one time in twenty.
    @hypothesis.given(st.lists(st.tuples(st.integers(), st.floats()), min_size=30))
    def draw(values: object) -> None:
        pass

    try:
        with _patched():
            draw()
    except Exception:
        return False
    return True


@contextmanager
def _patched() -> Iterator[None]:
    providers: Any = import_module(_PRIVATE_MODULE)
    original, clear_cache = providers._get_local_constants, providers.CONSTANTS_CACHE.cache.clear
    providers._get_local_constants = providers.Constants
    try:
        clear_cache()
        yield
    finally:
        providers._get_local_constants = original
        clear_cache()
