"""Runs with a progress bar. An interrupted run still returns the results that it has."""

from collections.abc import Collection

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from stepspec.conformance.core.results import Key, Result
from stepspec.conformance.report.json_report import Report, report_of
from stepspec.conformance.report.terminal import plain
from stepspec.conformance.runner.run import Options, Run
from stepspec.conformance.runner.targets import Target

INTERRUPTED = 130


def judge_with_progress(chosen: list[Target], options: Options, only: Collection[Key] | None = None) -> Report:
    console, run = Console(stderr=True), Run(chosen, options)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("importing", total=None)

        def advance(result: Result) -> None:
            progress.update(task, advance=1, description=f"{result.target} {result.area}")

        try:
            with run:
                for hint in run.baseline_near_misses():
                    console.print(plain(f"stepspec: {hint}"), soft_wrap=True)
                if only is not None:
                    run.plan = {name: [key for key in keys if key in only] for name, keys in run.plan.items()}
                progress.update(task, total=sum(map(len, run.plan.values())))
                run.judge_all(advance)
        except KeyboardInterrupt:
            return report_of(run, complete=False)
    return report_of(run)
