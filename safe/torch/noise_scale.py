"""A gradient accumulator that measures the noise scale as it goes."""

from collections.abc import Iterable
from typing import Any

import torch

from stepspec.safe.shared.arguments import require, require_count, require_decay
from stepspec.safe.shared.noise import Averages, NoiseReading, Tally, conclude
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.torch.operations import OPS, widest
from stepspec.safe.torch.shards import Batch, as_list, batches_of, for_collective, global_norm, gradients_of, summed

_NOT_SAID: Any = object()


class NoiseScaleMeter:
    """Call `add(size)` after each micro-batch's `backward()`, and `finish()` before unscaling and clipping.

    Each loss is the mean over its own micro-batch, and is not divided by their number. `decay` is the share of the
    smoothed terms that each window keeps. With a `group` of replicas, the micro-batches of all are measured and
    averaged together, so run each under DDP's `no_sync()`; every trainable parameter then gets a dense gradient.
    `group=None` says that every micro-batch is averaged already, or that this rank has no replicas.
    It holds one copy of the gradient, in float32 or wider, and only within a window.
    """

    def __init__(self, parameters: Tensor | Iterable[Tensor], decay: float = 0.99, *, group: Any = _NOT_SAID):
        require_decay(decay)
        self._parameters, self._decay, self._group = as_list(parameters), decay, group
        require(bool(self._parameters), "parameters", self._parameters, "one tensor or more")
        if group is _NOT_SAID:
            _require_no_replicas(self._parameters)
            self._group = None
        device = self._parameters[0].device
        self._zero = torch.zeros((), dtype=widest(device), device=device)
        self._tally, self._averages = Tally(*[self._zero] * 3), Averages(*[self._zero] * 3)
        self._sums: list[Tensor | None] = [None] * len(self._parameters)

    def add(self, size: int = 1) -> None:
        """Take the gradients of `size` examples out of the parameters. Those of no examples are dropped."""
        require_count("size", size, 0)
        present = [index for index, parameter in enumerate(self._parameters) if parameter.grad is not None]
        owners = [self._parameters[index] for index in present]
        if size and not present:
            raise RuntimeError(
                "no parameter has a gradient; under FSDP2, build the meter after fully_shard and keep gradient sync on"
            )
        with torch.no_grad():
            if size:
                grads, (squares, examples, groups) = gradients_of(owners), self._tally
                self._tally = Tally(squares + size * self._squared_norm(batches_of(grads)), examples + size, groups + 1)
                self._accumulate(present, grads, size)
        for parameter in owners:
            parameter.grad = None

    def finish(self, loss_scale: float | Tensor = 1.0) -> NoiseReading:
        """Give the parameters the window's mean gradient, still scaled by `loss_scale`, and start a new window."""
        if any(parameter.grad is not None for parameter in self._parameters):
            raise RuntimeError(
                "a parameter has a gradient that the meter has not seen; call add() after each backward()"
            )
        with torch.no_grad():
            if self._group is not None:
                self._pool_replicas()
            sums, self._sums = (
                [None if total is None else summed(total) for total in self._sums],
                [None] * len(self._sums),
            )
            tally, self._tally = self._tally, Tally(*[self._zero] * 3)
            batches, examples = batches_of(total for total in sums if total is not None), tally.examples.clamp(min=1)
            squared_mean = self._squared_norm(batches) / examples**2
            for batch in batches:
                if batch.leaves:
                    torch._foreach_mul_(batch.leaves[::-1], (1 / examples).to(batch.device, batch.dtype))
            for parameter, total in zip(self._parameters, sums, strict=True):
                if total is not None:
                    parameter.grad = total if total.dtype == parameter.dtype else total.to(parameter.dtype)
            self._averages, reading = conclude(OPS, tally, squared_mean, loss_scale, self._averages, self._decay)
        return reading

    def state_dict(self) -> dict[str, float]:
        """The smoothed terms. Save between two windows."""
        return {name: float(value) for name, value in self._averages._asdict().items()}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        self._averages = Averages(*(self._zero + state_dict[name] for name in Averages._fields))

    def _accumulate(self, indices: list[int], grads: list[Tensor], size: int) -> None:
        totals, terms = [], []
        # Backwards, since the leaves that were read last are still in the cache.
        for index, grad in zip(indices[::-1], grads[::-1], strict=True):
            if (total := self._sums[index]) is None:
                self._sums[index] = grad * size if grad.element_size() >= 4 else grad.float().mul_(size)
            else:
                totals.append(total)
                terms.append(grad)
        if totals:
            torch._foreach_add_(totals, terms, alpha=size)

    def _squared_norm(self, batches: list[Batch]) -> Tensor:
        norm = global_norm(batches, 2.0)
        return ((norm.unit * norm.count) ** 2).to(self._zero)

    def _pool_replicas(self) -> None:
        tally = for_collective(torch.stack(self._tally), self._group)
        for index, parameter in enumerate(self._parameters):
            # Every rank must bring the same kind of tensor to each collective.
            if (total := self._sums[index]) is not None:
                self._sums[index] = total.to_dense() if total.is_sparse else summed(total)
            elif parameter.requires_grad:
                dtype = torch.promote_types(parameter.dtype, torch.float32)
                self._sums[index] = torch.zeros_like(parameter, dtype=dtype)
        present = (total for total in self._sums if total is not None)
        shared = [tally, *(total.to_local() if hasattr(total, "placements") else total for total in present)]
        for work in [torch.distributed.all_reduce(each, group=self._group, async_op=True) for each in shared]:
            work.wait()
        self._tally = Tally(*tally.to(self._zero))


def _require_no_replicas(parameters: list[Tensor]) -> None:
    """DDP's usual loop averages the last micro-batch alone, which here would let the replicas drift apart."""
    several = torch.distributed.is_available() and torch.distributed.is_initialized()
    if (
        several
        and torch.distributed.get_world_size() > 1
        and not any(hasattr(each, "placements") for each in parameters)
    ):
        raise ValueError(
            "on several ranks, pass the replicas' group= and run every micro-batch under no_sync(), "
            "or pass group=None and run none under it"
        )
