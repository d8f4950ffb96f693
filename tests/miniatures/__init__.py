"""Small NumPy implementations, written apart from the reference. Each is right unless it is given a fault's name."""
