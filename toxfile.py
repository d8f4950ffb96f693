"""Adds `tox --library`, which points an environment at another release or a local checkout."""

import hashlib
from pathlib import Path
from typing import Any

from tox.config.loader.memory import MemoryLoader
from tox.config.types import Command
from tox.plugin import impl


@impl
def tox_add_option(parser: Any) -> None:
    parser.add_argument(
        "--library",
        action="append",
        default=[],
        of_type=list[str],
        metavar="REQUIREMENT",
        help="install this over the pinned releases: optax==0.2.0, a checkout's path or a git URL; repeats",
    )


@impl
def tox_add_env_config(env_conf: Any, state: Any) -> None:
    libraries = [
        str(Path(entry).resolve()) if "/" in entry and Path(entry).exists() else entry
        for entry in state.conf.options.library
    ]
    if not libraries or env_conf.name.startswith("."):
        return
    # A folder of its own, so that the next run without the option still has the pinned releases.
    digest = hashlib.sha256(" ".join(libraries).encode()).hexdigest()[:8]
    folder = state.conf.core["work_dir"] / f"{env_conf.name}-{digest}"
    env_conf.loaders.insert(
        0,
        MemoryLoader(env_dir=folder, commands_pre=[Command(["python", "-m", "pip", "install", "--quiet", *libraries])]),
    )
