"""Imports the timm modules under test, which need only PyTorch, even if timm's models cannot be imported."""

import importlib.util
import sys
from types import ModuleType

SHIMS = ("passes over timm's own __init__ files where torchvision, which only its models need, does not import",)


def timm_module(name: str) -> ModuleType:
    if "timm" not in sys.modules:
        try:
            importlib.import_module("torchvision")
        except (ImportError, RuntimeError):
            for package in ("timm", "timm.utils"):
                spec = importlib.util.find_spec(package)
                assert spec is not None
                sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"timm.{name}")


# Import timm at load time, so that a failed import is reported once, and timm's version appears in the report.
timm_module("scheduler")
