"""Which of `stepspec.safe` cures a failure. A test holds each claim here to a run of that drop-in."""

from stepspec.adapters import JAX, TENSORFLOW, TORCH, ClippingSubject, ScheduleSubject, Subject

_MODULES = {TORCH: "torch", JAX: "jax", TENSORFLOW: "tensorflow"}
# By area: the name in each module, and the rules about features that it does not have.
_NAMES = {
    "clipping": {"torch": "clip_grad_norm_", "jax": "clip_by_global_norm", "tensorflow": "clip_by_global_norm"},
    "loss-scale": {"torch": "GradScaler", "jax": "with_loss_scale", "tensorflow": "LossScaleOptimizer"},
    "schedule": {"torch": "WarmupDecayLR", "jax": "warmup_decay", "tensorflow": "WarmupDecay"},
    "noise-scale": dict.fromkeys(_MODULES.values(), "NoiseScaleMeter"),
    "accumulation": dict.fromkeys(_MODULES.values(), "NoiseScaleMeter"),
    "step": {"torch": "GradScaler", "jax": "with_loss_scale", "tensorflow": "LossScaleOptimizer"},
}
_LACKED_BY_ALL = (
    "SCALE-HYSTERESIS", "SCALE-OVERFLOW-FRACTION", "SCALE-ABORT", "SCHED-OVERRUN", "SCHED-EXACT-JUMP", "SCHED-IN-RANGE",
    "ACC-AVERAGE-ONCE", "ACC-UNDISTURBED", "STEP-SHARED-SCALER", "STEP-ABSENT-BATCH", "STEP-MASTER-WEIGHTS",
)  # fmt: skip
_LACKED_BY_FUNCTIONS = (
    "CLIP-NORM-ORDER",
    "CLIP-ITERATOR",
    "SCHED-GROUPS",
    "SCHED-FROZEN-GROUP",
    "SCHED-RESUME-FROM-STEP",
)
_LACKED = {
    "torch": (*_LACKED_BY_ALL, "STEP-COUNTER"),
    "jax": (*_LACKED_BY_ALL, *_LACKED_BY_FUNCTIONS, "CLIP-RETURNED-NORM", "CLIP-SPARSE", "STEP-COUNTER"),
    "tensorflow": (*_LACKED_BY_ALL, *_LACKED_BY_FUNCTIONS, "STEP-SKIP-REPORTED", "CLIP-SHARDED-RANGE"),
}
_SHAPES = ("constant", "cosine", "linear", "polynomial", "one-minus-sqrt")
# A trainer owns its loop, so only the loops that a user writes can take a drop-in.
_OWN_LOOPS = ("torch.", "optax.", "keras.", "flax.", "jmp.")


def drop_in_for(subject: Subject, rule: str) -> str | None:
    module = _MODULES.get(subject.framework)
    if module is None or rule in _LACKED[module] or subject.name.startswith("stepspec.safe."):
        return None
    other_job = (
        (isinstance(subject, ClippingSubject) and subject.kind != "global-norm")
        or (isinstance(subject, ScheduleSubject) and subject.shape not in _SHAPES)
        or (subject.area in ("accumulation", "step") and not subject.name.startswith(_OWN_LOOPS))
        or (subject.name.startswith("keras.") and module != "tensorflow")
    )
    if other_job:
        return None
    name = _NAMES[subject.area][module]
    inside_keras = subject.name.startswith("keras.") and (subject.area == "clipping" or "CLIP" in rule)
    return f"stepspec.safe.{module}.{'SafeClipping' if inside_keras else name}"
