"""`stepspec repro`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stepspec.conformance import report
from stepspec.conformance.cli.options import (
    Areas,
    BaselineFile,
    Device,
    DTypes,
    Imports,
    Modes,
    Output,
    ProfileName,
    Rules,
    Seed,
    Subjects,
)
from stepspec.conformance.cli.progress import judge_with_progress
from stepspec.conformance.core.results import headline
from stepspec.conformance.report import terminal
from stepspec.conformance.runner import targets
from stepspec.conformance.runner.run import DEFAULT_SEED, Options
from stepspec.conformance.runner.selection import Selection
from stepspec.conformance.util import files
from stepspec.conformance.util.errors import UsageError


def repro(
    target: Annotated[str, typer.Argument(metavar="TARGET|REPORT", help="A target to run, or a JSON report to read.")],
    area: Areas = None,
    subject: Subjects = None,
    rule: Rules = None,
    dtype: DTypes = None,
    mode: Modes = None,
    device: Device = "cpu",
    profile: ProfileName = "default",
    seed: Seed = DEFAULT_SEED,
    baseline: BaselineFile = None,
    output: Output = None,
    imports: Imports = None,
) -> None:
    """Write the first selected failure, a new one if there is one, as a script that needs only the library."""
    selection = Selection(area or (), subject or (), rule or (), dtype or (), mode or ())
    if output is not None:
        files.require_not_an_input(output, [baseline, Path(target)])
        files.require_writable(output)
    if target.lower().endswith(".json"):
        results = report.read(Path(target)).results
    else:
        results = judge_with_progress(
            targets.resolve([target]), Options(selection, device, profile, seed, baseline, imports=tuple(imports or ()))
        ).results
    failing = [r for r in results if r.failures and selection.selects(r.area, r.subject, r.rule, r.dtype, r.mode)]
    if not failing:
        errors = [f" ({result.reason})" for result in results if result.verdict == "error"]
        raise UsageError(f"no selected result fails{''.join(errors[:1])}; `stepspec run` shows those that do")
    first = min(failing, key=lambda result: result.known)
    if (script := first.failures[0].repro) is None:
        raise UsageError(
            f"{headline(first)} has no script: a crash or hang has none, nor has an adapter made of lambdas or closures"
        )
    if len(failing) > 1:
        print(f"stepspec: {len(failing)} selected results fail; this is {headline(first)}", file=sys.stderr)
    if output is None:
        print(terminal.plain(script).plain, end="")
    else:
        files.write_text(script, output)
