"""`python -m stepspec.conformance` is the `stepspec` command."""

from stepspec.conformance.cli import main

if __name__ == "__main__":
    main()
