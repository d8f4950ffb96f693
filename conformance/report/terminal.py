"""Prints a run's results in a terminal: failures first, then a summary table."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepspec.conformance.core.results import Explanation, Failure, Result, headline
from stepspec.conformance.report.json_report import Report
from stepspec.conformance.report.status import counted, status_of
from stepspec.conformance.runner.failure_text import failure_fields, replay_command
from stepspec.conformance.util.text import printable

_COLUMNS = {"pass": "green", "new": "bold red", "known": "yellow", "unsupported": "dim", "error": "bold magenta"}
# With this few results the user is looking at one failure, so known failures are shown in full too.
_FEW_RESULTS = 4


def plain(text: str, style: str = "") -> Text:
    """Wrap text from a library or an adapter, so that it is not read as markup and cannot move the cursor."""
    return Text(printable(text), style)


def table(*headers: str, numeric_from: int | None = None) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        numeric = numeric_from is not None and index >= numeric_from
        made.add_column(header, justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
    return made


def show(console: Console, report: Report, strict: bool, verbose: bool) -> None:
    in_full = verbose or len(report.results) <= _FEW_RESULTS
    if not in_full:
        _known_failures(console, report.results)
    _failures(console, report, known_too=in_full)
    _remarks(console, report, unsupported_too=in_full)
    console.print(_summary_table(report.results))
    console.print(_summary_lines(report, strict))


def _failures(console: Console, report: Report, known_too: bool) -> None:
    """Print one block for each subject, rule and cause, with its other dtypes and modes only listed."""
    alike: dict[tuple[str, str, str], list[tuple[Result, Failure]]] = defaultdict(list)
    for result in report.results:
        for failure in result.failures:
            if known_too or failure.known is None:
                alike[result.subject, result.rule, failure.known.id if failure.known else ""].append((result, failure))
    for (_, _, known), [(result, failure), *others] in sorted(alike.items(), key=lambda entry: not entry[0][2]):
        label = "KNOWN" if known else "WARNING" if result.newer_than_baseline else "FAIL"
        console.print(plain(f"{label} {headline(result)}", "yellow" if known else "bold red"))
        *fields, (_, replay) = failure_fields(
            result,
            failure,
            replay_command(result, report.requested_device, report.profile, report.seed, report.imports),
        )
        if places := dict.fromkeys(f"{other.dtype} {other.mode}" for other, _ in others if other is not result):
            fields.append(("also in", ", ".join(places)))
        if result.newer_than_baseline:
            fields.append(("note", "This rule is newer than the baseline, so it only warns."))
        grid = Table.grid(padding=(0, 1))
        grid.add_column(style="dim", width=10)
        grid.add_column(overflow="fold")
        for name, text in fields:
            grid.add_row(name, plain(text))
        console.print(Padding(grid, (0, 0, 0, 2), expand=False))
        # Unwrapped, so that it can be copied.
        console.print(Text.assemble(("  replay     ", "dim"), plain(replay), "\n"), soft_wrap=True)


def _known_failures(console: Console, results: Sequence[Result]) -> None:
    seen: dict[tuple[str, Explanation], list[Result]] = defaultdict(list)
    for result in results:
        for failure in result.failures:
            if failure.known:
                seen[result.target, failure.known].append(result)
    for (target, known), found in seen.items():
        rules = ", ".join(dict.fromkeys(result.rule for result in found))
        console.print(plain(f"KNOWN {target}: {rules} ({known.kind}, {counted(len(found), 'result')})", "yellow"))
        drop_ins = {failure.drop_in for result in found for failure in result.failures if failure.known == known}
        cure = "".join(f" Cured by {name}." for name in sorted(filter(None, drop_ins)))
        console.print(Padding(plain(known.reason + cure), (0, 0, 0, 2), expand=False))
    if seen:
        console.print("Add --verbose for their inputs, or use `stepspec repro` for a script.\n", style="dim")


def _remarks(console: Console, report: Report, unsupported_too: bool) -> None:
    remarks: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in report.seed_dependent():
        remark = f"only a generated case shows that it {'passes' if result.verdict == 'pass' else 'fails'}"
        remarks["SEED", result.subject, f"{remark}, first on seed {result.deciding_seed}"].append(result)
    for result in report.results:
        if result.verdict == "error":
            remarks["ERROR", result.subject, result.reason or ""].append(result)
        if result.fallback:
            remarks["FELL BACK", result.subject, result.fallback].append(result)
        if result.regression:
            remarks["REGRESSION", result.subject, f"passed in the baseline, now {result.verdict}"].append(result)
        elif result.verdict == "unsupported" and unsupported_too:
            remarks["UNSUPPORTED", result.subject, result.reason or ""].append(result)
        if result.untried_edges and unsupported_too:
            names = ", ".join(map(repr, result.untried_edges))
            remarks["UNTRIED", result.subject, f"outside its domain: {names}"].append(result)
        for known in result.now_passing:
            remarks["NOW PASSING", result.subject, f"the known failure {known!r} no longer shows"].append(result)
    for (label, subject, remark), [first, *others] in remarks.items():
        more = f" and {len(others)} more" if others else ""
        place = "" if first.rule == "*" else f" [{first.rule} {first.dtype} {first.mode}{more}]"
        console.print(Text.assemble((label, "bold"), plain(f" {subject}: {remark}{place}")))
    if remarks:
        console.print()


def _summary_table(results: Sequence[Result]) -> Table:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        counts[result.subject + " *" * result.shimmed][status_of(result)] += 1
    summary = table("subject", *(name.replace("unsupported", "n/a") for name in _COLUMNS), numeric_from=1)
    for subject, count in counts.items():
        summary.add_row(
            plain(subject),
            *(Text(str(count[name] or "."), style * bool(count[name])) for name, style in _COLUMNS.items()),
        )
    return summary


def _summary_lines(report: Report, strict: bool) -> Text:
    results = report.results
    count: Counter[str] = Counter(map(status_of, results))
    new_must = sum(result.is_new_failure and result.level == "MUST" for result in results)
    packages = ", ".join(
        f"{name} {package.version}"
        for name, package in report.packages.items()
        if name not in ("hypothesis", "ml_dtypes")
    )
    untried = len({(result.subject, result.rule, edge) for result in results for edge in result.untried_edges})
    lines = [
        f"\n{packages} on {report.device or 'no device'}; profile {report.profile}, {report.seeds_text}",
        *(["* shimmed: `stepspec list subjects` says how"] if any(result.shimmed for result in results) else []),
        *([f"Edge cases outside the subjects' domains: {untried} (--verbose names them)"] if untried else []),
        *([] if report.complete else ["Interrupted: these results are incomplete."]),
    ]
    totals = (
        f"{count['pass']} passed, {count['new']} new failures ({new_must} MUST), {count['known']} known, "
        f"{count['unsupported']} unsupported, {count['error']} errors; {sum(result.cases for result in results)} cases"
    )
    return Text("\n").join(
        [plain("\n".join(lines), "dim"), Text(totals, "bold red" if report.exit_status(strict) else "bold green")]
    )
