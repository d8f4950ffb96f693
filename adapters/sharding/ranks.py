"""`torch.distributed` ranks that stay alive between calls: gloo on CPUs and NCCL on GPUs, on the loopback interface."""

import atexit
import importlib
import linecache
import multiprocessing
import os
import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import torch

from stepspec.adapters import RankLost, Unsupported
from stepspec.adapters.subjects import ADAPTER_FILE_MODULE

# The path and text of a user's adapter file, which no rank could import by name.
Source: TypeAlias = tuple[str, str] | None

DEADLOCK_SECONDS = 300.0
# How long the other ranks have to answer once one has raised. They may be waiting for it in a collective.
GRACE_SECONDS = 1.0
RUNNING: dict[int, Any] = {}


def rank_count() -> int:
    return int(os.environ.get("STEPSPEC_RANKS", 2))


def use_loopback() -> None:
    for library in ("GLOO", "NCCL"):
        os.environ[f"{library}_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"


def join(kind: str, meeting: Any, rank: int, size: int, index: int) -> None:
    """`meeting` is a file on this machine, or the host, port and prefix of a cluster's store."""
    for name in os.environ.get("STEPSPEC_IMPORT", "").split():
        importlib.import_module(name)
    if isinstance(meeting, str):
        use_loopback()
        store = torch.distributed.FileStore(meeting, size)
    else:
        store = torch.distributed.PrefixStore(meeting[2], torch.distributed.TCPStore(*meeting[:2]))
    if kind != "cpu":
        getattr(torch, kind).set_device(index)
        torch.set_default_device(f"{kind}:{index}")
    backend = torch.distributed.Backend.default_device_backend_map[kind]
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=size)


def serve(pipe: Any, adapter_file: Source, *place: Any) -> None:
    joined = False
    while True:
        job = pipe.recv_bytes()
        try:
            if not joined:
                join(*place)
                if adapter_file:
                    module = sys.modules[ADAPTER_FILE_MODULE] = ModuleType(ADAPTER_FILE_MODULE)
                    module.__file__ = adapter_file[0]
                    exec(compile(adapter_file[1], adapter_file[0], "exec"), vars(module))
                joined = True
            function, arguments = pickle.loads(job)
            reply = pickle.dumps((function(*arguments), None))
        except Exception as error:
            frame = list(traceback.walk_tb(error.__traceback__))[-1][0]
            error.raised_in = frame.f_globals.get("__name__", "")  # type: ignore[attr-defined]
            reply = pickle.dumps((None, portable(error)))
        pipe.send_bytes(reply)


def portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    vars(copy).update(raised_in=vars(error)["raised_in"])
    return copy


class Rank:
    def __init__(self, adapter_file: Source, *place: Any):
        # A fork of a server that has imported PyTorch, and has touched no device, starts in a fraction of a second.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.fsdp", "torch.distributed.tensor"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, adapter_file, *place), daemon=True)
        self.process.start()
        theirs.close()
        # multiprocessing would send SIGTERM and wait for ever: importing adaptdl makes a process ignore that.
        atexit.register(self.stop)

    def send(self, job: bytes) -> None:
        self.pipe.send_bytes(job)

    def reply(self) -> bytes | None:
        """None while it is at work. It raises `EOFError` or `OSError` if it has died."""
        return self.pipe.recv_bytes() if self.pipe.poll(0.002) else None

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.process.kill()
        self.process.join()
        self.pipe.close()


def start(device: Any, size: int) -> tuple[Any, list[Any]]:
    """The first rank is on `device`, and the others on the devices after it."""
    kind, first = device.type, device.index or 0
    path = getattr(sys.modules.get(ADAPTER_FILE_MODULE), "__file__", None)
    adapter_file = (path, "".join(linecache.getlines(path))) if path else None
    if size > 1 and "STEPSPEC_CLUSTER" in os.environ:
        from stepspec.adapters.sharding.cluster import across_the_cluster

        return None, across_the_cluster(adapter_file, kind, size)
    if kind != "cpu" and (present := getattr(torch, kind).device_count() - first) < size:
        raise Unsupported(f"{size} ranks need as many {kind} devices, and there are {present}")
    if kind not in torch.distributed.Backend.default_device_backend_map:
        raise Unsupported(f"torch.distributed has no backend for {kind}")
    folder = tempfile.TemporaryDirectory()
    return folder, [Rank(adapter_file, kind, f"{folder.name}/store", rank, size, first + rank) for rank in range(size)]


def stop(size: int) -> None:
    for rank in RUNNING.pop(size, (None, []))[1]:
        rank.stop()


def on_ranks(device: Any, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Call `function` on as many ranks as there are `arguments`, each with its own. An error on any is raised here."""
    size, jobs = len(arguments), [pickle.dumps((function, each)) for each in arguments]
    if size not in RUNNING:
        # A cluster's agents hold one rank each.
        for other in [other for other in RUNNING if size > 1 and other > 1]:
            stop(other)
        RUNNING[size] = start(device, size)
    replies: dict[int, Any] = {}
    try:
        gather(RUNNING[size][1], jobs, replies)
    finally:
        if len(replies) < size or len({type(error) for _, error in replies.values()}) > 1:
            stop(size)
    if errors := [error for _, error in replies.values() if error is not None]:
        errors[0].on_every_rank = len(errors) == size
        raise errors[0]
    return [replies[rank][0] for rank in range(size)]


def gather(ranks: list[Any], jobs: list[bytes], replies: dict[int, Any]) -> None:
    deadline, number = time.monotonic() + DEADLOCK_SECONDS, 0
    try:
        for number, rank in enumerate(ranks):
            rank.send(jobs[number])
        while len(replies) < len(ranks) and time.monotonic() < deadline:
            for number, rank in enumerate(ranks):
                if number not in replies and (reply := rank.reply()) is not None:
                    replies[number] = pickle.loads(reply)
                    if replies[number][1] is not None:
                        deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    except (EOFError, OSError):
        raise RankLost("crash", f"rank {number} died") from None
    if len(replies) < len(ranks) and not any(error for _, error in replies.values()):
        waiting = [number for number in range(len(ranks)) if number not in replies]
        raise RankLost("hang", f"no answer from rank {waiting[0]} within {DEADLOCK_SECONDS:g} s")
