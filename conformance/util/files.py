"""Reads the files that users hand in, within stated limits, and writes files whole or not at all."""

import io
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from stepspec.conformance.util.errors import UsageError

MEBIBYTE = 2**20
DEEPEST_NESTING = 64


def read_text(path: Path, what: str, most_mebibytes: int) -> str:
    try:
        with path.open("rb") as source:
            raw = source.read(most_mebibytes * MEBIBYTE + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}; check the path") from error
    if len(raw) > most_mebibytes * MEBIBYTE:
        raise UsageError(f"the {what} {path} is larger than the limit of {most_mebibytes} MiB")
    try:
        # UTF-8 or UTF-16, with or without a byte-order mark, and with any line ending.
        return io.StringIO(raw.decode(json.detect_encoding(raw)), newline=None).read()
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise UsageError(f"the {what} {path} is not UTF-8 or UTF-16 at line {line}; save it as UTF-8") from error


def read_data(path: Path, what: str, most_mebibytes: int, language: str, parse: Callable[[str], Any]) -> Any:
    too_deep = UsageError(f"the {what} {path} is nested deeper than the limit of {DEEPEST_NESTING} levels")
    try:
        data = parse(read_text(path, what, most_mebibytes))
    except ValueError as error:
        raise UsageError(f"the {what} {path} is not {language}: {error}") from error
    except RecursionError:
        raise too_deep from None
    level = [data]
    for _ in range(DEEPEST_NESTING):
        members = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [member for items in members for member in items if isinstance(member, dict | list)]
    if level:
        raise too_deep
    return data


def require_writable(path: Path) -> None:
    """Refuse a bad path before the run, whose results it would lose. Missing folders are made."""
    try:
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder; name a file")
        if path.exists() and not path.is_file():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        _draft(path).touch()
        _draft(path).unlink()
    except OSError as error:
        raise _unwritable(path, error) from error


def write_text(text: str, path: Path) -> None:
    """Replace a file whole or not at all. A device or pipe, which cannot be replaced, is written to."""
    # An exception's message can hold a lone surrogate, which UTF-8 cannot.
    raw = text.encode("utf-8", "backslashreplace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(raw)
            return
        try:
            _draft(path).write_bytes(raw)
            if path.exists():
                shutil.copymode(path, _draft(path))
            _draft(path).replace(path.resolve())
        finally:
            _draft(path).unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def rewrite_text(text: str, path: Path) -> None:
    """For a file that people edit too: it keeps Windows line endings, so that only real changes show."""
    windows = path.is_file() and b"\r\n" in path.read_bytes().replace(b"\0", b"")
    write_text(text.replace("\n", "\r\n") if windows else text, path)


def require_not_an_input(path: Path, inputs: Iterable[Path | None]) -> None:
    if any(each is not None and each.resolve() == path.resolve() for each in inputs):
        raise UsageError(f"cannot write {path}: it is an input or another output of this command; choose another name")


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"cannot write {path}: {error.strerror}; choose another path")


def _draft(path: Path) -> Path:
    return path.resolve().with_name(f".{path.name}.{os.getpid()}.tmp")
