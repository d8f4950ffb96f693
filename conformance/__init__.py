"""How subjects are judged: cases and checks for each area, the runner, reports and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepspec.conformance.runner.pytest_checks import parametrize_with_checks

__all__ = ["parametrize_with_checks"]


def __getattr__(name: str) -> Any:
    # Imported lazily, since it needs pytest and the command line does not.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stepspec.conformance.runner.pytest_checks import parametrize_with_checks

    return parametrize_with_checks
