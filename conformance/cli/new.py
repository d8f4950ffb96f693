"""`stepspec new`."""

import shlex
from importlib.resources import files as package_files
from pathlib import Path
from typing import Annotated

import typer

from stepspec.conformance.areas.catalog import AREAS
from stepspec.conformance.util import files
from stepspec.conformance.util.errors import UsageError, choose


def new(
    area: Annotated[str, typer.Argument(help=f"One of {', '.join(AREAS)}.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: AREA_adapter.py.")
    ] = None,
) -> None:
    """Write a working adapter for an area, ready to edit."""
    stem = AREAS[choose("area", area.replace("_", "-"), AREAS)].module_name
    path = output or Path(f"{stem}_adapter.py")
    if path.suffix != ".py":
        raise UsageError(f"cannot write {path}: an adapter's name ends in .py")
    if path.exists():
        raise UsageError(f"{path} exists already; choose another name with --output")
    files.require_writable(path)
    files.write_text(
        (package_files("stepspec.conformance.areas") / stem / "template.py").read_text(encoding="utf-8"), path
    )
    name = shlex.quote(str(path))
    print(f"Wrote {path}. Put your code in it, then:\n  stepspec doctor {name}\n  stepspec run {name}")
