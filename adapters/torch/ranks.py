"""Runs a noise-scale measurement on two real `torch.distributed` ranks, over gloo on the loopback interface."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from stepspec.adapters import MicroBatch, NoiseConfig, Reading, Tensor, Unsupported, reuse

Measure = Callable[[NoiseConfig, list[list[MicroBatch]], str], Iterable[Reading]]


def model_for(grads: list[Tensor]) -> Any:
    """A model whose output, given a list of gradients, has exactly those gradients."""

    class Model(torch.nn.ParameterList):  # type: ignore[misc]
        __call__ = torch.nn.Module.__call__

        def forward(self, grads: list[Tensor]) -> Tensor:
            return sum((weight * grad).sum() for weight, grad in zip(self, grads, strict=True))

    return Model([torch.zeros_like(grad) for grad in grads])


def join_on_loopback(store: Any, rank: int, size: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)


def join_group(store: str, rank: int) -> None:
    join_on_loopback(torch.distributed.FileStore(store, 2), rank, 2)


@reuse
def two_ranks() -> tuple[Any, list[ProcessPoolExecutor]]:
    folder, spawn = tempfile.TemporaryDirectory(), multiprocessing.get_context("spawn")
    return folder, [ProcessPoolExecutor(1, spawn, join_group, (f"{folder.name}/store", rank)) for rank in range(2)]


def measure_share(measure: Measure, config: NoiseConfig, windows: list[list[MicroBatch]], mode: str) -> list[Reading]:
    return list(measure(config, windows, mode))


def across_ranks(
    measure: Measure, config: NoiseConfig, windows: list[list[MicroBatch]], mode: str
) -> Iterable[Reading]:
    """Rank 0's readings, with each window dealt out between the ranks."""
    if config.replicas == 1:
        return measure(config, windows, mode)
    if windows[0][0].grads[0].device.type != "cpu":
        raise Unsupported("the adapter runs two ranks on the cpu alone")
    _folder, ranks = two_ranks()
    shares = [[window[rank::2] for window in windows] for rank in range(2)]
    jobs = [rank.submit(measure_share, measure, config, share, mode) for rank, share in zip(ranks, shares, strict=True)]
    readings = [job.result() for job in jobs]
    return readings[0]
