"""Judges one result: the search, shrinking and repro scripts. This runs in the worker."""
