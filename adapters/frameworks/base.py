"""The framework interface, which as it stands is that of plain NumPy."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from stepspec.reference.formats import Array, DType
from stepspec.reference.parameters import Sparse


class MissingDeviceError(Exception):
    """The framework has no device of that name."""


def kind_of(device: str) -> str:
    """What a device's name says without its number, where every framework's name for a GPU is "gpu"."""
    kind = device.lower().removeprefix("/").removeprefix("device:").partition(":")[0]
    return "gpu" if kind in ("cuda", "rocm") else kind


class Framework:
    """Moves data, and spells the same moves as source code for repro scripts."""

    # What the framework says when a device has no kernel for an operation.
    missing_kernel_words: tuple[str, ...] = ()

    def find_device(self, device: str) -> str:
        """The name that `device_of` gives to arrays on `device`."""
        if device != "cpu":
            raise MissingDeviceError("NumPy runs on the cpu alone")
        return device

    def session(self, device: str, dtype: DType) -> AbstractContextManager[object]:
        """While it is open, new arrays are on `device` and can be of `dtype`."""
        return nullcontext()

    def lacks(self, device: str, dtype: DType, mode: str) -> str | None:
        """Why `device` cannot run this dtype or mode at all, if it cannot."""
        return None

    def from_numpy(self, array: Array) -> Any:
        return array.copy()

    def from_sparse(self, sparse: Sparse) -> Any:
        return Sparse(sparse.indices.copy(), sparse.values.copy(), sparse.shape)

    def to_numpy(self, value: Any) -> Array | Sparse:
        """A copy, in the dtype that `value` really has."""
        return value if isinstance(value, Sparse) else np.array(value)

    def device_of(self, value: Any) -> str | None:
        """Where `value` lies, or None if it is not one of the framework's arrays."""
        return "cpu" if isinstance(value, np.ndarray | np.generic) else None

    def setup_source(self, device: str, dtype: DType) -> list[str]:
        """The imports and statements that stand for `session`."""
        return ["import ml_dtypes"] if dtype == "bfloat16" else []

    def array_source(self, values: str, dtype: DType) -> str:
        return f"np.array({values}, {'ml_dtypes' if dtype == 'bfloat16' else 'np'}.{dtype})"

    def sparse_source(self, indices: str, values: str, shape: tuple[int, ...]) -> str:
        return f"Sparse(np.array({indices}), {values}, {shape})"

    def dense_source(self, sparse: str) -> str:
        rows = "np.eye(leaf.shape[0])[:, leaf.indices]"
        return f"(lambda leaf: {rows} @ leaf.values if hasattr(leaf, 'indices') else leaf)({sparse})"
