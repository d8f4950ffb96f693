"""Faults planted in the real libraries, which no adapter and no known failure may hide."""
