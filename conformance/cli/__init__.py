"""The `stepspec` command: `commands` puts together a module for each subcommand."""

from stepspec.conformance.cli.commands import app, main

__all__ = ["app", "main"]
