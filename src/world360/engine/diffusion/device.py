"""Where and how models run: device, precision, compilation, speed, and running out of memory."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from world360.engine.launch import process_count
from world360.errors import ModelError

_EFFICIENCY = 0.6  # of a network, against one large matrix product
_LESS_MEMORY = "close other programs that hold some, or use --preset draft or a smaller model"
_APPLE_GPU_FULL = "MPS backend out of memory", "Invalid buffer size"


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype
    compiles: bool

    @property
    def is_cuda(self) -> bool:
        return self.where.type == "cuda"

    @property
    def name(self) -> str:
        if self.is_cuda:
            return torch.cuda.get_device_name(self.where)
        return "Apple GPU" if self.where.type == "mps" else "CPU"

    def free_bytes(self) -> float:
        if not self.is_cuda:
            return float("inf")  # an Apple GPU shares the RAM too, so there is nowhere else to put anything
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.where)[0]

    def autocast(self) -> AbstractContextManager[Any]:
        """Inside, float32 weights and inputs meet in this device's precision."""
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.where.type, self.dtype)

    def compiled(self, function: Callable[..., Any], static: bool = False) -> Callable[..., Any]:
        """`function`, compiled if that pays here; with `static`, once for each shape. If that fails, it runs as is."""
        return _compile(function, static) if self.compiles else function

    def seconds(self, work: Callable[[], object]) -> float:
        """The better of two timings, after a warm-up."""
        times = []
        for _ in range(3):
            start = time.perf_counter()
            work()
            torch.get_device_module(self.where).synchronize()
            times.append(time.perf_counter() - start)
        return min(times[1:])


def choose_device() -> Device:
    """This process's GPU, or else the CPU, which `accelerate launch --cpu` and its variable also choose.

    A card without bfloat16 works in float32: float16 overflows in T5, and would need its loss scaled in training.
    """
    wants_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes")
    if torch.cuda.is_available() and not wants_cpu:
        from torch.utils._triton import has_triton

        where = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        torch.cuda.set_device(where)
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device(where, torch.bfloat16 if has_bfloat16 else torch.float32, compiles=has_triton())
    if torch.backends.mps.is_available() and not wants_cpu and process_count() == 1:  # no collective runs on it
        return Device(torch.device("mps", 0), torch.bfloat16, compiles=False)
    return Device(torch.device("cpu"), torch.float32, compiles=False)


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
    side = 384 if device.where.type == "cpu" else 4096
    matrix = torch.ones(side, side, device=device.where, dtype=device.dtype)
    return 2 * side**3 / device.seconds(lambda: matrix @ matrix)


@contextmanager
def enough_memory(work: str, advice: str = _LESS_MEMORY) -> Iterator[None]:
    """Turn running out of memory into advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (kind := lacks_memory(error)):
            raise
        raise ModelError(f"{work} ran out of {kind}; {advice}") from error


def lacks_memory(error: Exception) -> str | None:
    """The kind of memory that an error reports the end of, if it does."""
    if isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _APPLE_GPU_FULL):
        return "GPU memory"
    return "RAM" if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error) else None
