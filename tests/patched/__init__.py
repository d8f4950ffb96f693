"""Plants faults in the real libraries, to check that no adapter or known failure hides them."""
