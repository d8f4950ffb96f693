"""Says in one line where an adapter went wrong."""

import dataclasses
import linecache
import re
import traceback
from pathlib import Path

import stepspec.adapters
from stepspec.conformance.util.errors import near_miss, one_line

_UNKNOWN_KEYWORD = re.compile(r"(\w+)\.__init__\(\) got an unexpected keyword argument '(\w+)'")


def what_went_wrong(error: BaseException) -> str:
    """Describe an exception in one line, with the last line of the adapter author's code in its traceback."""
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg}{_location(error.filename or '', error.lineno or 0)}"
    ours = ("stepspec.", "importlib", "pkgutil")
    frames = [
        (Path(frame.f_code.co_filename), line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(ours) and not frame.f_code.co_filename.startswith("<")
    ]
    own = [
        (path, line)
        for path, line in frames
        if path == frames[0][0] or (path.is_relative_to(frames[0][0].parent) and "site-packages" not in path.parts)
    ]
    return one_line(error) + _keyword_hint(error) + (_location(str(own[-1][0]), own[-1][1]) if own else "")


def _location(filename: str, line: int) -> str:
    code = linecache.getline(filename, line).strip()[:100]
    return f" ({filename}, line {line}: {code})" if code else f" ({filename}, line {line})"


def _keyword_hint(error: BaseException) -> str:
    match = _UNKNOWN_KEYWORD.match(str(error))
    kind = getattr(stepspec.adapters, match[1], None) if match else None
    if match is None or not dataclasses.is_dataclass(kind):
        return ""
    names = [field.name for field in dataclasses.fields(kind)]
    return "; " + (near_miss(match[2], names) or f"it has {', '.join(names)}")
