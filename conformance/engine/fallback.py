"""Stops a framework from falling back to the CPU on another device, or else records its warning."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stepspec.adapters.frameworks import kind_of

# For PyTorch's MPS and XPU backends, and Paddle. TensorFlow's switch is a call, which its `session` makes.
NO_FALLBACK = {
    "PYTORCH_ENABLE_MPS_FALLBACK": "0",
    "PYTORCH_ENABLE_XPU_FALLBACK": "0",
    "FLAGS_enable_api_kernel_fallback": "0",
}
_FALLS_BACK = re.compile(r"(fall|fell)\w*[ -]?back.*\bcpu\b|\bcpu\b.*fall\w*[ -]?back", re.I | re.S)


@contextmanager
def fallbacks_noted(device: str, noted: list[str]) -> Iterator[None]:
    """Append each warning about a CPU fallback to `noted`, for backends where fallback cannot be turned off."""
    if kind_of(device) == "cpu":
        yield
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield
        finally:
            texts = (" ".join(str(each.message).split()) for each in caught or ())
            noted += [text[:200] for text in texts if _FALLS_BACK.search(text)]
