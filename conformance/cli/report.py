"""`stepspec report`."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from stepspec.conformance.report import markdown as markdowns
from stepspec.conformance.report.badge import Badge
from stepspec.conformance.report.gather import Overlap, gather, read_all
from stepspec.conformance.report.junit import junit as junit_xml
from stepspec.conformance.report.site.write import write_site
from stepspec.conformance.util import files
from stepspec.conformance.util.errors import choose

_LARGEST_DOCUMENT_MEBIBYTES = 16


def report(
    reports: Annotated[list[Path], typer.Argument(metavar="JSON...", help="Reports, or folders that hold some.")],
    html: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the static site here.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="A job summary or a comment.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="JUnit XML.")] = None,
    badge: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An SVG badge, with its shields.io JSON beside it.")
    ] = None,
    update: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Rewrite the marked parts of this Markdown file; repeats.")
    ] = None,
    overlap: Annotated[
        str, typer.Option(metavar="HOW", help="Where two reports hold one result: refuse, separate or last.")
    ] = "refuse",
) -> None:
    """Publish JSON reports as a site, Markdown, JUnit XML and a badge. With no option, print the Markdown."""
    on_overlap: Any = choose("overlap", overlap, get_args(Overlap))
    sources = read_all(reports)
    entries, texts = gather(sources, on_overlap), []
    benchmarks = [each for source in sources for each in source.report.benchmarks]
    if markdown:
        texts.append((markdown, markdowns.summary(entries, benchmarks)))
    if junit:
        texts.append((junit, junit_xml(entries)))
    if badge and badge.name:
        picture, made = badge.with_suffix(".svg") if badge.suffix.lower() == ".json" else badge, Badge.of(entries)
        texts += [(picture, made.svg()), (badge.with_suffix(".json"), made.json())]
    for path in update or []:
        document = files.read_text(path, "document", _LARGEST_DOCUMENT_MEBIBYTES)
        texts.append((path, markdowns.with_parts_updated(document, entries, str(path))))
    taken = [source.path for source in sources]
    for path, _ in texts:
        files.require_not_an_input(path, taken)
        files.require_writable(path)
        taken.append(path)
    if html:
        write_site(entries, html, benchmarks)
    for path, text in texts:
        files.rewrite_text(text, path)
    if not (html or texts):
        typer.echo(markdowns.summary(entries, benchmarks).encode(), nl=False)
