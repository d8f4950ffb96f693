"""Writes the site to a folder, and removes stale files of an earlier build but no other files."""

from collections.abc import Sequence
from pathlib import Path

from stepspec.conformance.report.gather import Entry
from stepspec.conformance.report.measurement import Measurement
from stepspec.conformance.report.site.pages import site_files
from stepspec.conformance.util import files
from stepspec.conformance.util.errors import UsageError

_MANIFEST = ".stepspec-site"


def write_site(entries: Sequence[Entry], folder: Path, benchmarks: Sequence[Measurement] = ()) -> None:
    manifest, pages = folder / _MANIFEST, dict(site_files(entries, benchmarks))
    files.require_writable(manifest)
    earlier = set(files.read_text(manifest, "manifest", 16).splitlines() if manifest.exists() else [])
    for path in (folder / name for name, text in pages.items() if text and name not in earlier):
        if path.exists():
            raise UsageError(f"{folder} holds another site, whose {path.name} would be lost; choose an empty folder")
    # Write the manifest first, so that an interrupted build can be run again.
    files.write_text("\n".join(sorted({*earlier, *pages})), manifest)
    for name, text in pages.items():
        files.require_writable(folder / name)
        files.write_text(text, folder / name)
    for stale in (folder / name for name in earlier - set(pages)):
        if stale.is_file() and stale.resolve().is_relative_to(folder.resolve()):
            stale.unlink()
    files.write_text("\n".join(sorted(pages)), manifest)
