"""Small, correct NumPy implementations, written independently of the reference. `edits` plants faults in them."""

from importlib import import_module
from pkgutil import iter_modules


def correct_subjects():
    """Return the subjects in the `CORRECT` list of each module in this package."""
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return [subject for module in modules for subject in getattr(module, "CORRECT", [])]
