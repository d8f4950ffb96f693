"""`stepspec compare schedule` and `stepspec compare scaler`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args

import typer
from rich.console import Console
from rich.text import Text

from stepspec.conformance.areas.loss_scale.case import ScalerCase, Steps, finite, overflow
from stepspec.conformance.areas.loss_scale.case import describe as describe_scaler
from stepspec.conformance.areas.schedule.case import ScheduleCase
from stepspec.conformance.areas.schedule.case import describe as describe_schedule
from stepspec.conformance.cli.options import Device, Imports, Jobs, Subjects, Targets
from stepspec.conformance.core.comparison import Comparison
from stepspec.conformance.report.terminal import plain
from stepspec.conformance.runner import targets
from stepspec.conformance.runner.messages import CompareRequest, SubjectInfo
from stepspec.conformance.runner.process import Worker, WorkerLost
from stepspec.conformance.runner.run import Options, Run
from stepspec.conformance.runner.selection import Selection
from stepspec.conformance.util.errors import UsageError, choose
from stepspec.conformance.util.serialization import decode, encode
from stepspec.reference.loss_scale import initial_state
from stepspec.reference.parameters import ScalerConfig, ScheduleConfig, Shape

LONGEST_HISTORY = 100_000
_SHAPES = [shape for shape in get_args(Shape) if shape != "unknown"]
_LABELS = {"agrees": "green", "departs": "bold red", "cannot": "dim", "error": "bold magenta"}

app = typer.Typer(no_args_is_help=True, help="Hold one configuration to the reference, in every installed library.")


def _option(text: str) -> Any:
    return typer.Option(help=text, metavar="N")


@app.command()
def schedule(
    target: Targets = None,
    shape: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(_SHAPES)}.")] = "cosine",
    peak: Annotated[float, _option("The highest rate.")] = 1.0,
    start: Annotated[float, _option("The rate at which the warmup starts.")] = 0.0,
    end: Annotated[float, _option("The rate at which the decay ends.")] = 0.0,
    warmup: Annotated[int, _option("Steps from the start to the peak.")] = 0,
    stable: Annotated[int, _option("Steps at the peak.")] = 0,
    decay: Annotated[
        int | None,
        _option("Steps of decay, or the period of a shape that has no end. For inverse-sqrt, by default the warmup."),
    ] = None,
    total: Annotated[int | None, _option("All the steps, in place of --decay.")] = None,
    tail: Annotated[int | None, _option("Steps of a one-cycle's third phase.")] = None,
    power: Annotated[float, _option("The exponent of a polynomial or cosine.")] = 1.0,
    factor: Annotated[float, _option("What each period or cycle multiplies the rate by.")] = 1.0,
    staircase: Annotated[bool, typer.Option("--staircase", help="An exponential decay falls in stairs.")] = False,
    cycle_growth: Annotated[int, _option("What each restart multiplies the cycle's length by.")] = 1,
    cycles: Annotated[int | None, _option("The number of cycles. Default: no end.")] = None,
    subject: Subjects = None,
    device: Device = "cpu",
    jobs: Jobs = None,
    imports: Imports = None,
) -> None:
    """Where each library's schedule first departs from the reference, and the call that expresses it."""
    known_shape: Any = choose("shape", shape, _SHAPES)
    if known_shape == "inverse-sqrt" and decay is None:
        decay, total = warmup, None
    if (decay is None) == (total is None) and (total is not None or known_shape != "constant"):
        raise UsageError("give either --decay, which follows the warmup, or --total, which includes it")
    if total is not None and (decay := total - warmup - stable - (tail or 0)) < 0:
        raise UsageError(f"--total is {total}, which is less than the other phases together")
    lengths = warmup, stable, 0 if known_shape == "constant" else decay or 0, tail
    config = _valid(
        lambda: ScheduleConfig(known_shape, peak, start, end, *lengths, power, factor, staircase, cycle_growth, cycles)
    )
    case = ScheduleCase(config)
    options = Options(Selection(["schedule"], subject or ()), device, jobs=jobs, imports=tuple(imports or ()))
    _compare(case, describe_schedule(case), target, options)


@app.command()
def scaler(
    target: Targets = None,
    initial_scale: Annotated[float, _option("The first scale.")] = 65536.0,
    growth_interval: Annotated[int, _option("Finite steps in a row before the scale grows.")] = 2000,
    growth_factor: Annotated[float, _option("What growth multiplies the scale by.")] = 2.0,
    backoff_factor: Annotated[float, _option("What a backoff multiplies the scale by.")] = 0.5,
    hysteresis: Annotated[int, _option("Overflows before the first backoff.")] = 1,
    floor: Annotated[float | None, _option("The lowest scale. The reference's default is 1.")] = None,
    ceiling: Annotated[float | None, _option("The highest scale.")] = None,
    overflow_fraction: Annotated[float, _option("The share of overflows below which there is no backoff.")] = 0.0,
    abort_scale: Annotated[float | None, _option("The scale at which the run ends.")] = None,
    history: Annotated[
        str | None,
        typer.Option(
            metavar="STEPS",
            help="F is a finite step and I an overflow: FFI, or 2000F,3I. Default: growth, two lone overflows, a "
            "streak of 200, and recovery.",
        ),
    ] = None,
    subject: Subjects = None,
    device: Device = "cpu",
    jobs: Jobs = None,
    imports: Imports = None,
) -> None:
    """Where each library's loss scaler first departs from the reference, and the call that expresses it."""
    factors = growth_factor, backoff_factor, hysteresis, floor, ceiling, overflow_fraction, abort_scale
    config = _valid(lambda: ScalerConfig(initial_scale, growth_interval, *factors))
    _valid(lambda: initial_state(config))
    case = ScalerCase(config, _history(history or f"{min(growth_interval, LONGEST_HISTORY // 2) + 1}F,IFIF,200I,2F"))
    options = Options(Selection(["loss-scale"], subject or ()), device, jobs=jobs, imports=tuple(imports or ()))
    _compare(case, describe_scaler(case), target, options)


def _valid(build: Callable[[], Any]) -> Any:
    """Return `build()`, turning a `ValueError` about a config field into a usage error about its flag."""
    try:
        return build()
    except ValueError as error:
        name, _, rest = str(error).partition(" ")
        raise UsageError(f"--{name.replace('_', '-')} {rest}") from error


def _history(text: str) -> tuple[Steps, ...]:
    if not re.fullmatch(r"([ ,]*\d{0,9}[FI])+[ ,]*", text, re.I):
        raise UsageError(f"--history {text!r} is no list of steps; write one such as FFI or 2000F,3I")
    runs = re.findall(r"(\d*)([FI])", text.upper())
    steps = tuple((finite if kind == "F" else overflow)(int(count or 1)) for count, kind in runs)
    if not 0 < sum(each.count for each in steps) <= LONGEST_HISTORY:
        raise UsageError(f"--history must have from 1 to {LONGEST_HISTORY} steps")
    return steps


def _compare(case: Any, heading: list[str], names: list[str] | None, options: Options) -> None:
    run = Run(targets.resolve(names or []), options)
    comparisons = list(filter(None, run.each_subject(partial(_ask, case))))
    if options.selection.subjects:
        run.require_a_selection()
    comparisons += [Comparison(each.target, "error", each.reason or "") for each in run.import_errors()]
    comparisons = [comparison for comparison in comparisons if comparison.outcome != "other-shape"]
    if not comparisons:
        wanted = f"a {case.config.shape} schedule" if isinstance(case, ScheduleCase) else "a loss scaler"
        raise UsageError(f"none of {', '.join(run.descriptions)} has {wanted}; `stepspec list targets` shows others")
    console = Console(highlight=False, soft_wrap=True)
    console.print(plain("\n".join(heading) + "\n", "bold"))
    for comparison in sorted(comparisons, key=lambda comparison: list(_LABELS).index(comparison.outcome)):
        label = comparison.outcome.replace("cannot", "cannot express it")
        where = "" if comparison.step is None else f" at step {comparison.step}"
        title = plain(
            f"{comparison.subject} ({comparison.mode}) " if comparison.call or where else f"{comparison.subject} "
        )
        joint = " " if comparison.outcome == "agrees" else ": "
        console.print(
            Text.assemble(title, (label + where, _LABELS[comparison.outcome]), plain(joint + comparison.text))
        )
        for line in comparison.call:
            console.print(plain(f"    {line}"))
    raise typer.Exit(3 if any(comparison.outcome == "error" for comparison in comparisons) else 0)


def _ask(case: Any, worker: Worker, subject: SubjectInfo) -> Comparison | None:
    # Skip sharded subjects: on one rank they would only repeat their unsharded version.
    if subject.sharded:
        return None
    try:
        return decode(Comparison, worker.ask("compare", CompareRequest(subject.name, encode(case))))
    except WorkerLost as lost:
        return Comparison(subject.name, "error", lost.detail)
