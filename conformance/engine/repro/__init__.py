"""Writes a failure as a short script that needs only the library."""
