"""What is right: the normative prose in `spec/`, and a NumPy module for each area."""
