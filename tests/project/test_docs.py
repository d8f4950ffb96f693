"""The docs, as far as they can be held to the tree."""

import re

import pytest

from stepspec.adapters.builtin import builtin_targets
from support import TESTS

ROOT = TESTS.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("reference/spec/*.md")])


def text_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_in_the_tree_leads_somewhere(page):
    for path, anchor in re.findall(r"]\(([\w./-]*)(?:#([\w-]+))?\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_built_in_target_is_described():
    text = text_of(ROOT / "docs" / "libraries.md")
    assert [target for target in builtin_targets() if f"`{target}`" not in text] == []


def test_ci_runs_the_two_commands_of_the_readme_as_they_are_written():
    first, tests = re.findall(r"```sh\n(.*)\n```", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert {first, tests} <= set((ROOT / ".ci" / "run").read_text().splitlines())
