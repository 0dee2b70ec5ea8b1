"""The processes of a torchrun launch. A lone process is a group of one."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor

from world360.engine.diffusion.device import Device
from world360.engine.launch import process_count

_PATIENCE = timedelta(hours=2)  # the others wait while one machine downloads the model


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1

    def gather(self, share: Tensor) -> Tensor:  # [B, n, ...] -> [B, count * n, ...]
        """Every process's share, in order."""
        if self.count == 1:
            return share
        whole = share.new_empty(self.count * len(share), *share.shape[1:])
        dist.all_gather(list(whole.chunk(self.count)), share.contiguous())
        return whole.unflatten(0, (self.count, -1)).transpose(0, 1).flatten(1, 2)

    def total(self, part: Tensor) -> Tensor:
        """The sum of every process's part, in place."""
        if self.count > 1:
            dist.all_reduce(part)
        return part


def join_ranks(device: Device) -> Ranks:
    """Join the group that torchrun describes in the environment, if there is one."""
    if process_count() == 1:
        return Ranks()
    if not dist.is_initialized():
        # NCCL wants a GPU for each process, and Windows lacks it.
        own_gpu = device.is_cuda and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= torch.cuda.device_count()
        dist.init_process_group("nccl" if own_gpu and dist.is_nccl_available() else "gloo", timeout=_PATIENCE)
        leave_at_exit()
    return Ranks(dist.get_rank(), dist.get_world_size())


@cache
def leave_at_exit() -> None:
    """A group whose threads are still running can abort the process as it ends."""
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
