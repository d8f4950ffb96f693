"""File names and anchors, which stay the same from one build to the next."""

import hashlib
import re
from collections.abc import Sequence

from stepspec.conformance.report.gather import Entry

_LONGEST = 80


def slug(name: str) -> str:
    """Make a name safe for a path and a URL. A name that had to change gets a hash, so that slugs stay unique."""
    safe = re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip("-.")[:_LONGEST]
    return safe if safe == name else f"{safe}-{_digest(name)}".lstrip("-")


def anchor(*names: str) -> str:
    return "--".join(name if re.fullmatch(r"[A-Za-z0-9][\w.:-]{0,120}", name, re.A) else slug(name) for name in names)


def rule_page(rule: str) -> str:
    return f"rules/{rule if re.fullmatch(r'[A-Z][A-Z0-9-]{0,80}', rule) else 'other-' + _digest(rule)}.html"


def library_pages(entries: Sequence[Entry]) -> dict[int, str]:
    """Map `id(entry)` to its page. A target's first entry is named after the target, so links survive new releases."""
    pages, taken = {}, set()
    for entry in entries:
        short = slug(entry.target)
        full = f"{short}--{slug('-'.join(filter(None, [entry.version, entry.device, entry.run])))}"
        pages[id(entry)] = f"libraries/{full if short in taken else short}.html"
        taken.add(short)
    return pages


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:6]
