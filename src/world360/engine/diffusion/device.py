"""Where and how models run: device, precision, compilation, speed, and running out of memory."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from world360.errors import ModelError

_EFFICIENCY = 0.6  # of a network, against one large matrix product


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype
    compiles: bool

    @property
    def is_gpu(self) -> bool:
        return self.where.type == "cuda"

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.where) if self.is_gpu else "CPU"

    def free_bytes(self) -> float:
        if not self.is_gpu:
            return float("inf")  # there is nowhere else to put anything
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.where)[0]

    def compiled(self, function: Callable[..., Any], static: bool = False) -> Callable[..., Any]:
        """`function`, compiled if that pays here; with `static`, once for each shape. If that fails, it runs as is."""
        return _compile(function, static) if self.compiles else function

    def seconds(self, work: Callable[[], object]) -> float:
        """The better of two timings, after a warm-up."""
        times = []
        for _ in range(3):
            start = time.perf_counter()
            work()
            if self.is_gpu:
                torch.cuda.synchronize(self.where)
            times.append(time.perf_counter() - start)
        return min(times[1:])


def choose_device() -> Device:
    """This process's GPU, in bfloat16, or else the CPU."""
    if not torch.cuda.is_available():
        return Device(torch.device("cpu"), torch.float32, compiles=False)
    from torch.utils._triton import has_triton

    where = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    torch.cuda.set_device(where)
    return Device(where, torch.bfloat16, compiles=has_triton())


@cache
def _compile(function: Callable[..., Any], static: bool) -> Callable[..., Any]:
    compiled = torch.compile(function, dynamic=False if static else None)

    def run(*arguments: Any) -> Any:
        with torch._dynamo.config.patch(cache_size_limit=64, suppress_errors=True):
            return compiled(*arguments)

    return run


def expected_time(operations: float, device: Device) -> str:
    """About how long so many floating-point operations of a network take, in words."""
    seconds = operations / (_EFFICIENCY * _operations_per_second(device))
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


@cache
def _operations_per_second(device: Device) -> float:
    """The floating-point rate of a large matrix product."""
    side = 4096 if device.is_gpu else 384
    matrix = torch.ones(side, side, device=device.where, dtype=device.dtype)
    return 2 * side**3 / device.seconds(lambda: matrix @ matrix)


@contextmanager
def enough_memory(model: str) -> Iterator[None]:
    """Turn running out of memory into advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_gpu = isinstance(error, torch.OutOfMemoryError)
        if isinstance(error, RuntimeError) and not on_gpu and "DefaultCPUAllocator" not in str(error):
            raise
        raise ModelError(
            f"{model} ran out of {'GPU memory' if on_gpu else 'RAM'}; "
            "close other programs that hold some, or use --preset draft or a smaller model"
        ) from error
