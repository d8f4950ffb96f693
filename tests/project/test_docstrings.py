"""The docstrings of `stepspec.adapters` and `stepspec.reference`, and the checker that they are held to."""

import importlib
import pkgutil
from types import ModuleType

import pytest

from docstrings import problems, public_names
from stepspec import adapters, reference

MODULES = [
    adapters,
    *(importlib.import_module(each.name) for each in pkgutil.walk_packages(reference.__path__, "stepspec.reference.")),
]


@pytest.mark.parametrize(
    ("module", "name"),
    [pytest.param(module, name, id=f"{module.__name__}.{name}") for module in MODULES for name in public_names(module)],
)
def test_a_public_name_is_documented_and_its_examples_are_right(module, name):
    found = problems(module, name)
    assert not found, "\n".join(found)


SOUND = '''
"""A module.

Attributes:
    ORIGIN: A constant.
"""
from dataclasses import dataclass

__all__ = ["ORIGIN", "Point"]
ORIGIN = 0

@dataclass
class Point:
    """A point.

    Args:
        x: Where it is.

    Example:
        >>> Point(1).moved(2)
        3
    """

    x: int

    def moved(self, distance):
        """Return the new place.

        Args:
            distance: How far to go.
        """
        return self.x + distance
'''


def problems_in(source):
    module = ModuleType("stepspec.sample")
    exec(source, vars(module))
    return [problem for name in public_names(module) for problem in problems(module, name)]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("    ORIGIN: A constant.\n", "", "ORIGIN is not under `Attributes:`"),
        ('"""A point.', 'note = """A point.', "Point has no docstring"),
        ('"""Return the', 'note = """Return the', "Point.moved has no docstring"),
        ("x: int", "x: int\n    y: int = 0", "Point does not describe 'y'"),
        ("distance: How far to go.", "distance:", "Point.moved does not describe 'distance'"),
        ("x: Where it is.", "x: Where it is.\n        z: Gone.", "Point describes 'z', which it does not take"),
        (">>> Point(1).moved(2)\n        3", ">>> point = Point(1)", "Point has no `Example:`"),
        ("self.x + distance", "self.x - distance", "Expected:\n    3\nGot:\n    -1"),
    ],
)
def test_the_checker_reports_each_gap(old, new, complaint):
    assert problems_in(SOUND) == []
    assert complaint in "\n".join(problems_in(SOUND.replace(old, new)))
