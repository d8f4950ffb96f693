"""What the suite finds in the pinned releases."""

import json
import math
import os

import pytest

from stepspec.adapters.builtin import builtin_targets
from stepspec.conformance.catalog import AREAS
from support import TESTS, python, stepspec

every_target = pytest.mark.parametrize(
    "target", [pytest.param(name, marks=pytest.mark.target(name)) for name in builtin_targets()]
)

FINDINGS = [
    ("optax", "optax.clip_by_global_norm", "CLIP-HALF-RANGE", "float16", "", 0.0, "gradients: [300, 400]"),
    ("optax", "optax.clip_by_global_norm", "CLIP-MANY-LEAVES", "bfloat16", "eager", 2 / 32, "1024 leaves of [1]"),
    ("flax", "DynamicScale", "SCALE-GROWTH-TIMING", "float32", "", 8.0, "growth_interval=3"),
    ("jmp", "DynamicLossScale", "SCALE-CONFIGURED-FLOOR", "float32", "jit", 4.0, "floor=8.0"),
    ("torch", "GradScaler", "SCALE-RECOVERY", "float16", "", math.nan, "170 with inf"),
    ("torch", "CosineAnnealingLR", "SCHED-FROZEN-GROUP", "float32", "", 0.0146446609, "other_peaks=(0.0,)"),
    ("keras", "LossScaleOptimizer", "SCALE-RECOVERY", "float16", "", math.nan, "170 with inf"),
    ("keras", "global_clipnorm", "CLIP-INFINITE-THRESHOLD", "float32", "", math.nan, "threshold=inf"),
    ("tensorflow", "tf.clip_by_global_norm", "CLIP-SPARSE", "float32", "", 2.0, "rows [0, 0, 0, 0]"),
    ("paddle", "clip_grad_norm_", "CLIP-ITERATOR", "float32", "", 3.0, "given as an iterator"),
    ("paddle", "WarmRestarts", "SCHED-RESUME", "float32", "", 0.00975773, "restored after 7"),
    (
        "transformers",
        ":min_lr",
        "SCHED-ZERO-PEAK",
        "float64",
        "",
        "ZeroDivisionError: float division by zero",
        "peak=0.0",
    ),
    ("torch", "GradScaler:step", "STEP-SKIP-NO-TRACE", "float32", "fused", math.nan, "inf at index 0, 1, 3"),
    ("optax", "optax.MultiSteps", "ACC-NONFINITE", "float32", "", math.nan, "nan at index 0"),
    ("gns-pytorch", "compute_gns", "NOISE-UNRESOLVED", "float32", "", 0.0, "[1], [-1]"),
    ("fairscale", "AdaScale", "NOISE-NONFINITE", "float32", "", math.nan, "[inf], [1]"),
]


@every_target
def test_nothing_is_new_and_all_that_is_on_file_still_shows(reports, target):
    run = reports(target)
    assert [result for result in run.results if result.exit_status(strict=True)] == []
    assert run.device == "cpu"


@every_target
def test_the_main_value_rules_pass_in_full_precision(reports, target):
    main_rules = {area.rules[0].id for area in AREAS.values()}
    results = [r for r in reports(target).results if r.rule in main_rules and r.dtype in ("float32", "float64")]
    assert {result.verdict for result in results if result.reason != "it only tracks the scale"} == {"pass"}


@pytest.mark.parametrize(
    "finding", [pytest.param(row, marks=pytest.mark.target(row[0]), id=f"{row[0]} {row[2]}") for row in FINDINGS]
)
def test_a_headline_defect_is_found(reports, finding):
    target, subject, rule, dtype, mode, observed, text = finding
    results = [r for r in reports(target).results if r.subject.endswith(subject) and (r.rule, r.dtype) == (rule, dtype)]
    failures = [result.failures[0] for result in results if mode in result.mode]
    assert failures
    for failure in failures:
        assert failure.observed == pytest.approx(observed, nan_ok=True)
        assert text in " ".join(failure.input_text)


@pytest.mark.target("optax")
def test_the_jitted_polynomial_is_nan_exactly_where_optax_itself_says_so(reports):
    # It takes a fused multiply-add, which not every processor has.
    program = "import jax, optax; print(jax.jit(optax.polynomial_schedule(1e-2, 1e-4, 0.9, 10))(10))"
    directly = python("-c", program, JAX_PLATFORMS="cpu").stdout.strip()
    results = [
        r for r in reports("optax").results if (r.subject, r.rule) == ("optax.polynomial_schedule", "SCHED-PAST-END")
    ]
    assert {result.mode: result.verdict for result in results} == {
        "eager": "pass",
        "jit": "fail" if directly == "nan" else "pass",
    }


@every_target
def test_each_known_failure_is_confirmed_by_its_script_without_stepspec(reports, target, tmp_path):
    """One script for each defect, subject and rule; with STEPSPEC_EVERY_REPRO, for each dtype and mode too."""
    every = bool(os.environ.get("STEPSPEC_EVERY_REPRO"))
    failures = {
        (failure.known.id, result.subject, result.rule, every and (result.dtype, result.mode)): failure
        for result in reports(target).results
        for failure in result.failures
        if failure.known
    }
    for index, failure in enumerate(failures.values()):
        (tmp_path / f"repro_{index:04}.py").write_text(failure.repro)
    outcome = python("-P", TESTS / "libraries" / "run_scripts.py", tmp_path, OMP_NUM_THREADS="1")
    assert outcome.returncode == 0, outcome.stderr
    for failure, (ending, output) in zip(failures.values(), json.loads(outcome.stdout), strict=True):
        if failure.symptom.startswith("raises:"):
            assert ending.startswith(failure.symptom.removeprefix("raises:")), failure.repro
        else:
            assert ending == "AssertionError: ", failure.repro
            assert float(output.rpartition(":")[2]) == pytest.approx(failure.observed, nan_ok=True, abs=0), (
                failure.repro
            )


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(name, marks=pytest.mark.target(name))
        for name in ("optax", "torch", "tensorflow", "keras", "paddle")
    ],
)
def test_a_missing_device_is_refused(target):
    outcome = stepspec("run", target, "--device", "gpu:99", "--jobs", "1")
    assert (outcome.returncode, outcome.stderr.count("\n")) == (2, 1)
    assert "has no device 'gpu:99'" in outcome.stderr
