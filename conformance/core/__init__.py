"""The suite's vocabulary as types: area, rule, setting, mismatch and result."""
