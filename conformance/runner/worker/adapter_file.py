"""Imports a user's adapter file."""

import linecache
import sys
from pathlib import Path
from types import ModuleType

from stepspec.adapters.subjects import ADAPTER_FILE_MODULE
from stepspec.conformance.util.files import read_text

LARGEST_MEBIBYTES = 16


def import_file(path: Path) -> ModuleType:
    source = read_text(path, "adapter file", LARGEST_MEBIBYTES)
    # Its folder goes last on the path and the module gets a fixed name, so a file called torch.py shadows nothing.
    sys.path.append(str(path.parent))
    module = sys.modules[ADAPTER_FILE_MODULE] = ModuleType(ADAPTER_FILE_MODULE)
    module.__file__ = str(path)
    # Tracebacks and repro scripts then read the decoded text, whatever the file's encoding.
    linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
