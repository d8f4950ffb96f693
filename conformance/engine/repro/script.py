"""Assembles a repro script: the adapter's own code, the failing input, and one assertion."""

import ast
import os
import re
import textwrap
from functools import partial
from typing import Any

import stepspec.adapters as adapters
from stepspec.adapters import functions
from stepspec.conformance.areas.catalog import area_of, statement_of
from stepspec.conformance.core.mismatch import Mismatch
from stepspec.conformance.core.results import Key
from stepspec.conformance.core.setting import Setting
from stepspec.conformance.engine.repro.extract import Extractor, NoSourceError
from stepspec.conformance.engine.repro.simplify import Specialise, Undecorate


def repro_script(key: Key, setting: Setting[Any], case: Any, mismatch: Mismatch) -> str | None:
    """A script that fails as long as the library does, or None if the adapter's source cannot be written out."""
    try:
        return _assemble(key, setting, case.config, mismatch)
    except NoSourceError:
        return None


def _assemble(key: Key, setting: Setting[Any], config: Any, mismatch: Mismatch) -> str:
    subject, case_source = setting.subject, "\n".join(mismatch.script())
    area = area_of(key.rule)
    entry = area.entry(subject)
    function = entry.func if isinstance(entry, partial) else entry
    built_in = _is_built_in(entry)
    unused_methods = {name for name in area.optional_methods if f".{name}(" not in case_source}

    def simplify(statement: Any) -> Any:
        statement = Undecorate(unused_methods).visit(statement)
        return ast.fix_missing_locations(Specialise(config, key.mode).visit(statement) if built_in else statement)

    extractor = Extractor(simplify)
    bound = extractor.bound_arguments(entry) if isinstance(entry, partial) else []
    body = case_source.replace(
        "SUBJECT(", f"{extractor.expression(function)}({''.join(f'{argument}, ' for argument in bound)}"
    )
    # The records that the case is written with, such as Batch.
    for name in adapters.__all__:
        if re.search(rf"(?<![\w.]){name}\(", case_source):
            extractor.expression(getattr(adapters, name))
    if not built_in:
        body = f"config = {extractor.expression(config)}\nmode = {key.mode!r}\n{body}"
    if mismatch.assertion:
        body += f"\nprint({mismatch.what + ':'!r}, observed)\nassert {mismatch.assertion}"
    body = ast.unparse(simplify(ast.parse(body)))
    if "import multiprocessing" in extractor.imports:
        body = f"if __name__ == '__main__':\n{textwrap.indent(body, '    ')}"

    setup = subject.framework.setup_source(setting.device, setting.dtype)
    code = "\n\n".join([*extractor.definitions.values(), body])
    imports = extractor.imports | {line for line in setup if line.startswith("import ")}
    imports |= {"import numpy as np"} if re.search(r"\bnp\.", code) else set()
    environment = [f"os.environ[{name!r}] = {os.environ[name]!r}" for name in subject.environment if name in os.environ]
    preamble = [
        *(["import os", *environment] if environment else []),
        *(f"import {name}" for name in setting.imports),
        *sorted(imports, key=lambda line: (line.startswith("from "), line)),
        *(line for line in setup if not line.startswith("import ")),
    ]
    return "\n\n".join([_header(key, mismatch), "\n".join(preamble), code]) + "\n"


def _is_built_in(entry: Any) -> bool:
    """Whether the entry point and every callable bound to it come from a built-in adapter.

    A built-in wrapper may hold a user's function, in which `config` and `mode` could mean anything.
    """
    if isinstance(entry, partial):
        return all(_is_built_in(part) for part in (entry.func, *entry.args) if callable(part))
    module = getattr(entry, "__module__", "")
    return module.startswith("stepspec.adapters.") and module != functions.__name__


def _header(key: Key, mismatch: Mismatch) -> str:
    paragraphs = [
        f"{key.subject} ({key.dtype}, {key.mode}) breaks {key.rule}: {statement_of(key.rule).sentence}",
        f"Observed for {mismatch.what}: {mismatch.observed}",
    ]
    return "\n".join(textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ") for text in paragraphs)
