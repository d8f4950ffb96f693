"""Small NumPy implementations, written apart from the reference. All are right; `edits` plants faults in them."""
