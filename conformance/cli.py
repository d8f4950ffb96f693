"""The `stepspec` command."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from stepspec.conformance import listing, report, targets, terminal
from stepspec.conformance.errors import UsageError, unknown
from stepspec.conformance.results import Result
from stepspec.conformance.runner import DEFAULT_SEED, DEFAULT_TIMEOUT, Options, Run
from stepspec.conformance.selection import Selection
from stepspec.conformance.wording import headline

_INTERRUPTED = 130

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TARGET]...", help="A built-in or entry-point name, module:object or file.py. Default: all installed."
    ),
]
Areas = Annotated[
    list[str] | None, typer.Option("--area", metavar="AREA", help="Only this area. Every filter repeats.")
]
Subjects = Annotated[list[str] | None, typer.Option("--subject", metavar="GLOB", help="Only these subjects.")]
Rules = Annotated[list[str] | None, typer.Option("--rule", metavar="GLOB", help="Only these rules.")]
DTypes = Annotated[list[str] | None, typer.Option("--dtype", metavar="DTYPE", help="Only this dtype.")]
Modes = Annotated[list[str] | None, typer.Option("--mode", metavar="MODE", help="Only this mode, such as jit.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="cpu, gpu, tpu, or any name that the framework knows.")]
ProfileName = Annotated[str, typer.Option(metavar="NAME", help="How hard to search: quick, default or deep.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds the generated cases.")]
BaselineFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Known failures to use in place of the shipped ones.")
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"stepspec {report.suite_version()}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Check the arithmetic between backward() and the weight update against an executable specification."""


@app.command()
def run(
    target: Targets = None,
    area: Areas = None,
    subject: Subjects = None,
    rule: Rules = None,
    dtype: DTypes = None,
    mode: Modes = None,
    device: Device = "cpu",
    profile: ProfileName = "default",
    seed: Seed = DEFAULT_SEED,
    baseline: BaselineFile = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also count new SHOULD failures, and known ones that now pass.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Workers at a time. Default: the cores, up to 4.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The longest one case may take.")] = DEFAULT_TIMEOUT,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show known failures and unsupported results in full.")
    ] = False,
) -> None:
    """Hold libraries to the rules. Exit status: 0 nothing new, 1 a new MUST failure, 2 bad usage, 3 an error."""
    selection = Selection(area or (), subject or (), rule or (), dtype or (), mode or ())
    options, chosen = Options(selection, device, profile, seed, baseline, jobs, timeout), targets.resolve(target or [])
    if json is not None:
        report.require_writable(json)
    outcome = _judge(chosen, options)
    if json is not None:
        report.write(outcome, json)
    status = outcome.exit_status(strict) if outcome.complete else _INTERRUPTED
    if status == 0 and all(result.verdict == "unsupported" for result in outcome.results):
        raise UsageError(
            f"nothing ran: every selected result is unsupported ({outcome.results[0].reason}); widen the filters"
        )
    terminal.show(Console(highlight=False), outcome, strict, verbose)
    raise typer.Exit(status)


@app.command()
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
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
) -> None:
    """Write the first selected failure, a new one if there is one, as a script that needs only the library."""
    selection = Selection(area or (), subject or (), rule or (), dtype or (), mode or ())
    if output is not None:
        report.require_writable(output)
    if target.lower().endswith(".json"):
        results = report.read(Path(target)).results
    else:
        results = _judge(targets.resolve([target]), Options(selection, device, profile, seed, baseline)).results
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
        print(script, end="")
    else:
        report.write_text(script, output)


@app.command("list")
def list_(
    what: Annotated[str, typer.Argument(metavar="[targets|subjects|rules]")] = "targets", target: Targets = None
) -> None:
    """List the targets, the subjects of some or all of them, or the rules."""
    console, kinds = Console(highlight=False), {"targets": listing.targets, "rules": listing.rules}
    if what == "subjects":
        raise typer.Exit(listing.subjects(console, targets.resolve(target or [])))
    if what not in kinds:
        raise unknown("list", what, [*kinds, "subjects"], "choose targets, subjects or rules")
    if target:
        raise UsageError(f"`list {what}` takes no target; only `list subjects` does")
    kinds[what](console)


@app.command()
def explain(rule: Annotated[str, typer.Argument(help="A rule's id, or an area for its whole specification.")]) -> None:
    """Show a rule's text, and the libraries that are known to break it."""
    listing.explain(Console(highlight=False), rule)


def _judge(chosen: list[targets.Target], options: Options) -> report.Report:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("importing", total=None)

        def advance(result: Result) -> None:
            progress.update(task, advance=1, description=f"{result.target} {result.area}")

        with Run(chosen, options) as current:
            progress.update(task, total=sum(map(len, current.plan.values())))
            try:
                current.judge_all(advance)
            except KeyboardInterrupt:
                return report.report_of(current, complete=False)
            return report.report_of(current)


def main() -> None:
    # A cancelled CI job or a closed terminal then ends the workers and leaves a report, as Ctrl-C does.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="stepspec")
    except UsageError as error:
        print(f"stepspec: {terminal.plain(' '.join(str(error).split()))}", file=sys.stderr)
        sys.exit(2)
