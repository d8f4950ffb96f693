"""Puts the site in a folder, and takes out the files of an earlier build, and no others."""

from collections.abc import Sequence
from pathlib import Path

from stepspec.conformance import files
from stepspec.conformance.errors import UsageError
from stepspec.conformance.publish.gather import Entry
from stepspec.conformance.publish.site.pages import site_files

_MANIFEST = ".stepspec-site"


def require_usable(folder: Path) -> None:
    files.require_writable(folder / _MANIFEST)
    if (folder / "index.html").exists() and not (folder / _MANIFEST).exists():
        raise UsageError(f"{folder} holds another site, whose index.html would be lost; choose an empty folder")


def write_site(entries: Sequence[Entry], folder: Path) -> None:
    require_usable(folder)
    manifest = folder / _MANIFEST
    manifest.touch()
    earlier, written = files.read_text(manifest, "manifest", 16).splitlines(), []
    for name, text in site_files(entries):
        files.require_writable(folder / name)
        files.write_text(text, folder / name)
        written.append(name)
    for stale in (folder / name for name in set(earlier) - set(written)):
        if stale.is_file() and stale.resolve().is_relative_to(folder.resolve()):
            stale.unlink()
    files.write_text("".join(f"{name}\n" for name in written), manifest)
