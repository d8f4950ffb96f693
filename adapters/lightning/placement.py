"""Helpers for both the Trainer and Fabric: device options, and their refusal to clip for a fused optimizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepspec.adapters import Unsupported


def placement(device: Any) -> dict[str, Any]:
    return {"accelerator": device.type, "devices": 1 if device.type == "cpu" else [device.index]}


@contextmanager
def fused_clipping_may_be_refused() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "unscaling" not in str(error) or "clipping" not in str(error):
            raise
        raise Unsupported("it refuses to clip for a fused optimizer under a scaler") from error
