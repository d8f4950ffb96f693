"""Runs repro scripts where stepspec cannot be imported, and prints how each ended, as JSON.

Each runs in a fork of this process, so the library is imported once.
"""

import ast
import json
import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path


def import_libraries(script):
    """The script's imports, and the environment that it sets for them."""
    for statement in ast.parse(script.read_text()).body:
        if isinstance(statement, ast.Import | ast.ImportFrom) or ast.unparse(statement).startswith("os.environ"):
            exec(ast.unparse(statement), globals())
    # These are imported on first use, which would cost every fork seconds.
    if "torch" in sys.modules:
        exec("import torch._dynamo")
    if "transformers" in sys.modules and find_spec("accelerate"):
        exec("from transformers import Trainer")


def run(script):
    try:
        runpy.run_path(str(script), run_name="__main__")
        ending = "passed"
    except Exception as error:
        ending = f"{type(error).__name__}: {error}"
    script.with_suffix(".ending").write_text(ending)


def main():
    sys.modules["stepspec"] = None
    scripts = sorted(Path(sys.argv[1]).glob("*.py"))
    for script in scripts:
        import_libraries(script)
    for index, script in enumerate(scripts):
        if index >= 2:
            os.wait()
        if os.fork() == 0:
            os.dup2(os.open(script.with_suffix(".output"), os.O_WRONLY | os.O_CREAT), 1)
            run(script)
            return
    for _ in scripts[:2]:
        os.wait()
    print(
        json.dumps(
            [[script.with_suffix(suffix).read_text() for suffix in (".ending", ".output")] for script in scripts]
        )
    )


if __name__ == "__main__":
    main()
