"""Runs a clipping case through a subject, and writes the same call as source for a repro script."""

import math
from dataclasses import dataclass

from stepspec.adapters import Clipped, Sparse
from stepspec.conformance.areas.clipping.case import ClipCase, ClipSetting, Leaf, stored_values
from stepspec.conformance.areas.clipping.expected import Expected
from stepspec.conformance.core.literals import LONGEST_LITERAL, array_literal, list_literal, with_element
from stepspec.conformance.core.setting import expect_type
from stepspec.conformance.util.errors import AdapterError
from stepspec.reference.formats import Array


@dataclass(frozen=True)
class Observed:
    """What the subject returned. `grads` has an item for each leaf, copies included."""

    grads: list[Array | Sparse | None]
    norm: float | None


def observe(expected: Expected) -> Observed:
    setting, case = expected.setting, expected.case
    recipes = recipe_indices(case)
    grads = [None if (grad := expected.grads[index]) is None else setting.put(grad) for index in recipes]
    weights = [setting.put(expected.weights[index]) for index in recipes]
    returned = setting.call(
        setting.subject.clip, case.config, grads, iter(weights) if case.iterator else weights, setting.mode.name
    )
    clipped = expect_type(returned, Clipped, "clip")
    if not isinstance(clipped.grads, list | tuple) or (len(clipped.grads) == 2 and isinstance(clipped.grads[0], list)):
        kind = type(clipped.grads).__name__
        raise AdapterError(f"the result must be a list of gradients, not a {kind}; for a norm, set returns_norm=True")
    if setting.subject.returns_norm and clipped.norm is None:
        raise AdapterError("the subject declares returns_norm, but Clipped.norm is None")
    return Observed(
        [None if grad is None else setting.get(grad, "a clipped gradient") for grad in clipped.grads],
        None if clipped.norm is None else setting.get_number(clipped.norm, "the norm"),
    )


def recipe_indices(case: ClipCase) -> list[int]:
    """For each gradient that the subject is given, the index in `case.leaves` of the `Leaf` that it comes from."""
    return [index for index, leaf in enumerate(case.leaves) for _ in range(leaf.copies)]


def script(setting: ClipSetting, case: ClipCase, observed: str | None = None) -> list[str]:
    adaptive = setting.subject.kind == "adaptive"
    grads = [_gradient_source(setting, leaf) for leaf in case.leaves]
    weights = [
        setting.subject.framework.array_source(
            _tiled_source(leaf.weights, leaf.dense_shape, leaf.stride) if adaptive else f"np.zeros({leaf.dense_shape})",
            leaf.dtype or setting.dtype,
        )
        for leaf in case.leaves
    ]
    return [
        f"grads = {_list_source(case, grads)}",
        f"weights = {_list_source(case, weights)}",
        f"result = SUBJECT(config, grads, {'iter(weights)' if case.iterator else 'weights'}, mode)",
        *([f"observed = {observed}"] if observed else []),
    ]


def element_source(setting: ClipSetting, case: ClipCase, position: int, element: tuple[int, ...]) -> str:
    leaf = f"result.grads[{position}]"
    if case.each_leaf()[position].rows is not None:
        leaf = setting.subject.framework.dense_source(leaf)
    return f"float({leaf}[{', '.join(map(str, element))}])" if element else f"float({leaf})"


def _list_source(case: ClipCase, items: list[str]) -> str:
    copies = [leaf.copies for leaf in case.leaves]
    parts = [item if n == 1 else f"*({item} for _ in range({n}))" for item, n in zip(items, copies, strict=True)]
    return f"[{', '.join(parts)}]"


def _gradient_source(setting: ClipSetting, leaf: Leaf) -> str:
    if leaf.absent:
        return "None"
    framework, shape = setting.subject.framework, leaf.stored_shape
    if 0 < math.prod(shape) <= LONGEST_LITERAL:
        values = array_literal(stored_values(leaf, setting.dtype))
    else:
        values = _tiled_source(leaf.values, shape, leaf.stride)
        if leaf.seed is not None:
            values += f" * np.random.RandomState({leaf.seed}).uniform(0.5, 1, {shape})"
        if leaf.spike is not None and 0 not in shape:
            values = with_element(values, shape, *leaf.spike)
    source = framework.array_source(values, leaf.dtype or setting.dtype)
    return source if leaf.rows is None else framework.sparse_source(str(list(leaf.rows)), source, leaf.dense_shape)


def _tiled_source(values: tuple[float, ...], shape: tuple[int, ...], stride: int = 1) -> str:
    if stride > 1:
        dropped = f"np.arange({math.prod(shape)})[::-1].reshape({shape}) % {stride}"
        return f"np.where({dropped}, 0.0, {_tiled_source(values, shape)})"
    if len(values) == 1:
        return f"np.full({shape}, {list_literal(float(values[0]))})"
    return f"np.resize({list_literal([float(value) for value in values])}, {shape})"
