"""A badge as SVG, and as the JSON of a shields.io endpoint."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from stepspec.conformance.report.gather import Entry
from stepspec.conformance.report.status import Tally, counted

_LABEL = "stepspec"
_CHARACTER_WIDTH, _PADDING = 6.5, 6


@dataclass(frozen=True)
class Badge:
    message: str
    colour: str

    @staticmethod
    def of(entries: Sequence[Entry]) -> "Badge":
        """Build the badge for these entries. Like the matrix, it counts rules and not results."""
        rules = Tally.of(result for entry in entries for result in entry.results).rules
        if rules["error"]:
            return Badge("error", "8250df")
        if rules["new"]:
            return Badge(f"{counted(rules['new'], 'rule')} newly broken", "c62828")
        if any(result.regression for entry in entries for result in entry.results):
            return Badge("regression", "c62828")
        if not all(entry.complete for entry in entries):
            return Badge("incomplete", "6b7280")
        if rules["known"]:
            return Badge(f"{rules['pass']} pass, {rules['known']} known", "9a6700")
        return Badge(f"all {rules['pass']} pass", "1a7f37") if rules["pass"] else Badge("nothing ran", "6b7280")

    def json(self) -> str:
        return json.dumps({"schemaVersion": 1, "label": _LABEL, "message": self.message, "color": self.colour}) + "\n"

    def svg(self) -> str:
        left, right = (round(len(text) * _CHARACTER_WIDTH) + 2 * _PADDING for text in (_LABEL, self.message))
        title = escape(f"{_LABEL}: {self.message}")
        texts = "".join(
            f'<text x="{start + _PADDING}" y="14" textLength="{width - 2 * _PADDING}">{escape(text)}</text>'
            for start, width, text in [(0, left, _LABEL), (left, right, self.message)]
        )
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
            f'aria-label="{title}"><title>{title}</title>'
            f'<clipPath id="round"><rect width="{left + right}" height="20" rx="3"/></clipPath>'
            f'<g clip-path="url(#round)"><rect width="{left}" height="20" fill="#444"/>'
            f'<rect x="{left}" width="{right}" height="20" fill="#{self.colour}"/></g>'
            f'<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">{texts}</g></svg>\n'
        )
