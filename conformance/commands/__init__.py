"""The subcommands of `stepspec`, which `cli` puts together."""
