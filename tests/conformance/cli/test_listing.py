"""`stepspec list` and `stepspec explain`."""

import os

from stepspec.conformance.areas.catalog import RULES
from support import TESTS, stepspec


def test_a_target_can_be_an_object_or_an_entry_point(command, tmp_path):
    assert "mine.Scaler" not in command("list", "subjects", "adapter_file:CLIPPER").stdout
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[stepspec.targets]\nmine = adapter_file:SUBJECTS\n")
    listed = stepspec(
        "list", "subjects", "mine", PYTHONPATH=os.pathsep.join(map(str, [tmp_path, TESTS, TESTS / "command_line"]))
    )
    assert [line for line in listed.stdout.splitlines() if not line.startswith(" ")] == ["mine.clip", "mine.Scaler"]


def test_list_and_explain(command):
    assert all(name in command("list").stdout for name in ("optax", "gns-pytorch"))
    rules = command("list", "rules").stdout
    assert all(rule in rules for rule in RULES)
    explained = " ".join(command("explain", "scale-growth-timing").stdout.split())
    assert all(part in explained for part in ("SHOULD", "not one step later", "Known in flax"))
    assert "Tolerance" in command("explain", "clipping").stdout
