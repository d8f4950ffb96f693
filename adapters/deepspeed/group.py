"""The process group of one rank that DeepSpeed needs even to clip, kept on the loopback interface."""

import os
import tempfile
from typing import Any

import deepspeed
import torch

from stepspec.adapters import reuse
from stepspec.adapters.torch.ranks import join_group

ENVIRONMENT = ("DS_ACCELERATOR",)
NO_SHARED_MEMORY = "switches off DeepSpeed's shared-memory all-reduce, which it would compile"


@reuse
def one_rank() -> Any:
    folder = tempfile.TemporaryDirectory()
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if not torch.distributed.is_initialized():
        join_group(f"{folder.name}/store", 0, 1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    return folder
