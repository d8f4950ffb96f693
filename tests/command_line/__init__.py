"""The target of the command-line tests, and one of its faults as a filter and as a baseline."""

from support import TESTS

ADAPTER = TESTS / "command_line" / "adapter_file.py"
BASELINE = """
format_version = 1

[[failure]]
id = "threshold-over-itself"
kind = "bug"
reason = "It divides infinity by itself."

[[failure.seen]]
rule = "CLIP-INFINITE-THRESHOLD"
subjects = ["mine.clip"]
dtypes = ["float32"]
modes = ["eager"]
symptoms = ["nan"]
region = ["threshold == inf"]
input.config = { threshold = inf }
input.leaves = [{ values = [3.0] }]
"""
INFINITE = ("--rule", "CLIP-INFINITE-THRESHOLD")
