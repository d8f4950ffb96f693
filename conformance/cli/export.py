"""`stepspec vectors` and `stepspec schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from stepspec.conformance import report
from stepspec.conformance.areas.catalog import AREAS
from stepspec.conformance.cli.options import Areas, Output
from stepspec.conformance.tools import vectors as vector_files
from stepspec.conformance.util import files
from stepspec.conformance.util.errors import choose
from stepspec.conformance.util.serialization import encode


def vectors(area: Areas = None, output: Output = None) -> None:
    """Write the named edge cases and their acceptable results as bit-exact JSON."""
    areas = [choose("area", name, AREAS) for name in area or AREAS]
    if output is not None:
        files.require_writable(output)
    _emit(json.dumps(encode(vector_files.vectors(areas)), separators=(",", ":"), allow_nan=False), output)


def schema(name: Annotated[str, typer.Argument(metavar="report|vectors")], output: Output = None) -> None:
    """Write the JSON Schema of a report, or of the vectors."""
    schemas = {"report": report.schema(), "vectors": vector_files.schema()}
    _emit(json.dumps(schemas[choose("schema", name, schemas)], indent=1), output)


def _emit(text: str, output: Path | None) -> None:
    if output is None:
        print(text)
    else:
        files.require_writable(output)
        files.write_text(text + "\n", output)
