"""Handles the differences between the Trainer's API in Lightning 1.x and in current releases."""

from functools import partial
from typing import Any

from stepspec.adapters.lightning.package import pl


def before(major: int, minor: int) -> bool:
    return tuple(int(part) for part in pl.__version__.split(".")[:2]) < (major, minor)


CPU_SCALER_SHIMS = ("lifts the check by which this release refuses a scaler on a CPU",) if before(1, 5) else ()
# Before 1.6, global_step is incremented after a batch's last hook, too late for a callback to report it.
REPORTS = ("scale",) if before(1, 6) else ("counter", "scale")


def precision_plugin(device: Any, scaler: Any) -> Any:
    """Build the mixed-precision plugin directly, because on a CPU "16-mixed" means bfloat16 with no scaler."""
    names = ("MixedPrecision", "MixedPrecisionPlugin", "NativeMixedPrecisionPlugin")
    kinds = [getattr(pl.plugins, name) for name in names if hasattr(pl.plugins, name)]
    if not before(1, 9):
        return kinds[0](16 if before(2, 0) else "16-mixed", device.type, scaler)
    # Before 1.9, MixedPrecisionPlugin is abstract, so use its subclass NativeMixedPrecisionPlugin.
    plugin = kinds[-1]() if before(1, 5) else kinds[-1](16, device.type)
    plugin.scaler = scaler
    return plugin


def quiet_trainer(**options: Any) -> Any:
    """Return a Trainer with logging, console output and automatic checkpoints turned off."""
    if not before(1, 5):
        return pl.Trainer(
            logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False, **options
        )
    trainer = pl.Trainer(
        logger=False, checkpoint_callback=False, progress_bar_refresh_rate=0, weights_summary=None, **options
    )
    if options["accelerator"] == "cpu":
        trainer.accelerator.setup = partial(pl.accelerators.Accelerator.setup, trainer.accelerator)
    return trainer


def fit_from(checkpoint: str | None, trainer: Any, module: Any, data: Any) -> None:
    if before(1, 5):
        trainer.checkpoint_connector.resume_checkpoint_path = checkpoint
        trainer.fit(module, data, data)
    else:
        trainer.fit(module, data, data, ckpt_path=checkpoint)
