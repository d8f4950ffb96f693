"""Runs ranks on other machines. Under torchrun, each rank has an agent that reads commands from the job's store."""

import itertools
import os
import pickle
import time
from functools import cache
from typing import Any

import torch

from stepspec.adapters.sharding.rank_process import Rank, Source

_POLL_SECONDS = 0.002


@cache
def _address() -> tuple[str, int]:
    host, _, port = os.environ["STEPSPEC_CLUSTER"].rpartition(":")
    return host, int(port)


@cache
def _store() -> Any:
    return torch.distributed.PrefixStore("stepspec", torch.distributed.TCPStore(*_address()))


def order(agent: int, *words: Any) -> str:
    """Send a command to an agent, and return the store key for its reply. A new command cancels the previous one."""
    number = _store().add(f"orders/{agent}", 1)
    _store().set(f"order/{agent}/{number}", pickle.dumps(words))
    return f"reply/{agent}/{number}"


def _settings() -> dict[str, str]:
    """Return the worker's environment variables that name plug-ins to import or disable fallback to the CPU."""
    return {name: value for name, value in os.environ.items() if name == "STEPSPEC_IMPORT" or "FALLBACK" in name}


class RemoteRank:
    """A proxy with the interface of `Rank`, for a rank that an agent runs."""

    def __init__(self, agent: int, *arguments: Any):
        self._agent, self._key = agent, order(agent, "start", _settings(), *arguments)

    def send(self, job: bytes) -> None:
        self._key = order(self._agent, "job", job)

    def reply(self) -> bytes | None:
        if not _store().check([self._key]):
            return None
        reply: bytes = _store().get(self._key)
        _store().delete_key(self._key)
        if reply == b"died":
            raise EOFError
        return reply

    def stop(self) -> None:
        order(self._agent, "stop")


def across_the_cluster(adapter_file: Source, kind: str, size: int) -> list[Any]:
    """Start `size` ranks, with rank 0 on this machine. If the job has more, use its highest-numbered agents."""
    meeting = (*_address(), f"stepspec/group/{_store().add('groups', 1)}")
    spare = int(os.environ["STEPSPEC_RANKS"]) - size
    others = [RemoteRank(spare + rank, adapter_file, kind, meeting, rank, size) for rank in range(1, size)]
    return [Rank(adapter_file, kind, meeting, 0, size, 0), *others]


def act_as_agent(agent: int, device_index: int) -> None:
    """Run the commands sent to `agent`, until the "exit" command."""
    rank = None
    for number in itertools.count(1):
        while not _store().check([key := f"order/{agent}/{number}"]):
            time.sleep(_POLL_SECONDS)
        verb, *arguments = pickle.loads(_store().get(key))
        _store().delete_key(key)
        if rank is not None and verb == "job":
            if reply := _carry_out(rank, arguments[0], f"order/{agent}/{number + 1}"):
                _store().set(f"reply/{agent}/{number}", reply)
            continue
        if rank is not None:
            rank.stop()
        if verb == "exit":
            return
        rank = None
        if verb == "start":
            os.environ.update(arguments[0])
            rank = Rank(arguments[1], *arguments[2:], device_index)


def _carry_out(rank: Rank, job: bytes, next_order: str) -> bytes | None:
    try:
        rank.send(job)
        while not _store().check([next_order]):
            if reply := rank.reply():
                return reply
    except (EOFError, OSError):
        return b"died"
    return None
