"""Small NumPy implementations, written apart from the reference. All are right; `edits` plants faults in them."""

from importlib import import_module
from pkgutil import iter_modules


def correct_subjects():
    """Those that each module here lists as CORRECT."""
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return [subject for module in modules for subject in getattr(module, "CORRECT", [])]
