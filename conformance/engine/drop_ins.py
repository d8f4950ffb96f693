"""Which of `stepspec.safe` cures a failure. A test holds each claim here to a run of that drop-in."""

from stepspec.adapters import JAX, TENSORFLOW, TORCH, ClippingSubject, ScheduleSubject, Subject, TrainingSubject
from stepspec.adapters.builtin import builtin_targets

_MODULES = {TORCH: "torch", JAX: "jax", TENSORFLOW: "tensorflow"}
# By area, the name in each module.
_NAMES = {
    "clipping": {"torch": "clip_grad_norm_", "jax": "clip_by_global_norm", "tensorflow": "clip_by_global_norm"},
    "loss-scale": {"torch": "GradScaler", "jax": "with_loss_scale", "tensorflow": "LossScaleOptimizer"},
    "schedule": {"torch": "WarmupDecayLR", "jax": "warmup_decay", "tensorflow": "WarmupDecay"},
    "noise-scale": dict.fromkeys(_MODULES.values(), "NoiseScaleMeter"),
    "accumulation": dict.fromkeys(_MODULES.values(), "NoiseScaleMeter"),
    "step": {"torch": "GradScaler", "jax": "with_loss_scale", "tensorflow": "LossScaleOptimizer"},
}
# The rules about features that a drop-in does not have. It is said to cure every other.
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
LACKED = {
    "torch": (*_LACKED_BY_ALL, "STEP-COUNTER"),
    "jax": (*_LACKED_BY_ALL, *_LACKED_BY_FUNCTIONS, "CLIP-RETURNED-NORM", "CLIP-SPARSE", "STEP-COUNTER"),
    "tensorflow": (*_LACKED_BY_ALL, *_LACKED_BY_FUNCTIONS, "STEP-SKIP-REPORTED", "CLIP-SHARDED-RANGE"),
}
_SHAPES = ("constant", "cosine", "linear", "polynomial", "one-minus-sqrt")


def drop_in_for(subject: Subject, rule: str) -> str | None:
    module = _MODULES.get(subject.framework)
    if module is None or rule in LACKED[module] or not _does_the_same_job(subject):
        return None
    if _library_of(subject) != "keras":
        return f"stepspec.safe.{module}.{_NAMES[subject.area][module]}"
    # Keras clips inside its optimizers, and the drop-ins fit only its TensorFlow backend.
    name = "SafeClipping" if "CLIP" in rule else _NAMES[subject.area][module]
    return f"stepspec.safe.tensorflow.{name}" if module == "tensorflow" else None


def _does_the_same_job(subject: Subject) -> bool:
    if subject.name.startswith("stepspec.safe."):
        return False
    if isinstance(subject, ClippingSubject):
        return subject.kind == "global-norm"
    if isinstance(subject, ScheduleSubject):
        return subject.shape in _SHAPES
    if isinstance(subject, TrainingSubject):
        library = builtin_targets().get(_library_of(subject))
        return library is not None and library.own_loop
    return True


def _library_of(subject: Subject) -> str:
    """A built-in subject is named by the dotted path that its users import."""
    return subject.name.partition(".")[0]
