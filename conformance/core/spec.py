"""Reads the rules from the specification's Markdown, the only place where their text is written."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal, TypeAlias, cast

Level: TypeAlias = Literal["MUST", "SHOULD"]

SPEC_VERSION = "1.2"

_RULE = re.compile(r"^### \d+\. (?P<id>[A-Z-]+) \((?P<level>MUST|SHOULD)\)\n(?P<body>.*?)(?=^##|\Z)", re.M | re.S)
_HARM = "If broken: "


@dataclass(frozen=True)
class Statement:
    """One rule as the specification states it.

    `sentence` is its first paragraph, and `harm` says what breaking it does to a training run.
    """

    id: str
    area: str
    level: Level
    sentence: str
    harm: str
    text: str


def prose(area: str) -> str:
    return (files("stepspec.reference") / "spec" / f"{area}.md").read_text(encoding="utf-8")


@cache
def statements(area: str) -> dict[str, Statement]:
    found = {}
    for match in _RULE.finditer(prose(area)):
        text = match["body"].strip()
        paragraphs = [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]
        harm = next(paragraph.removeprefix(_HARM) for paragraph in paragraphs if paragraph.startswith(_HARM))
        found[match["id"]] = Statement(match["id"], area, cast(Level, match["level"]), paragraphs[0], harm, text)
    return found
