"""Builds the environments for old releases: a virtual environment for each base, and a folder for each release."""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from importlib import import_module, metadata
from pathlib import Path

BASES = tomllib.loads(Path(__file__).with_name("bases.toml").read_text())


def pip_install(python, *arguments):
    # DeepSpeed is published as source, and would compile its kernels.
    environment = os.environ | {"DS_BUILD_OPS": "0", "DS_ACCELERATOR": "cpu"}
    command = [python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments]
    subprocess.run(command, env=environment, check=True)


def cached(folder, build):
    """Return `folder`, building it first unless an earlier build finished."""
    finished = folder / ".finished"
    if not finished.exists():
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        finished.touch()
    return folder


def base_python(cache, base):
    own = [entry for entry in metadata.requires("stepspec") if "extra ==" not in entry]
    requirements = [*BASES[base]["requirements"], *own]
    digest = hashlib.sha256(repr((sys.version_info[:2], requirements)).encode()).hexdigest()[:8]

    def build(folder):
        venv.create(folder, with_pip=True, symlinks=True)
        pip_install(folder / "bin" / "python", *requirements)

    return cached(cache / f"{base}-{digest}", build) / "bin" / "python"


def release(python, requirement):
    """Install a release without its dependencies, since many are outside the versions that their base declares."""
    folder = python.parents[1] / "releases" / requirement.replace("==", "-")
    return cached(folder, lambda folder: pip_install(python, "--no-deps", "--target", folder, requirement))


def link_suite(folder):
    """Link the stepspec under test into `folder`, so that it can be imported without this environment's packages."""
    (folder / "stepspec").mkdir()
    for name in ("reference", "adapters", "conformance", "safe"):
        (folder / "stepspec" / name).symlink_to(Path(import_module(f"stepspec.{name}").__file__).parent)
    suite = metadata.distribution("stepspec")
    record = folder / f"stepspec-{suite.version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(suite.read_text("METADATA"))
    return folder


def run_suite(cache, suite, base, requirements, arguments):
    """Run `stepspec run` in the base's environment, with `requirements` ahead of its packages on the path."""
    python = base_python(cache, base)
    path = os.pathsep.join(map(str, [suite, *(release(python, entry) for entry in requirements)]))
    return subprocess.run(
        [python, "-P", "-m", "stepspec.conformance", "run", *arguments],
        env=os.environ | BASES[base]["environment"] | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
