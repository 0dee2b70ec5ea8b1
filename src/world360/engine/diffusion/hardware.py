"""Whether this machine can run the published Wan model. Without a GPU driver the answer comes at once."""

import shutil

from world360.engine.diffusion import hub
from world360.engine.diffusion.models import DEFAULT_MODEL, WEIGHTS, find_checkpoint
from world360.errors import ModelError

GIB = 2**30
_LEAST_GPU_MEMORY = 11 * GIB  # a 12 GiB card reports a little less than its name
_LEAST_RAM = 24 * GIB  # the text encoder passes through it; a machine also reports a little less than it has


def gpu_obstacle() -> str | None:
    """Why the 1.3B model cannot run on a GPU here, or None if it can."""
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return "no GPU was found"
    import psutil
    import torch

    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} cannot use the GPU"
    gpu = torch.cuda.get_device_properties(0)
    if gpu.total_memory < _LEAST_GPU_MEMORY:
        return f"the {gpu.name} has {gpu.total_memory / GIB:.0f} GiB of memory, and Wan needs 12"
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        return f"the {gpu.name} has no bfloat16 arithmetic"
    if (ram := psutil.virtual_memory().total) < 0.92 * _LEAST_RAM:
        return f"this machine has {ram / GIB:.0f} GiB of RAM, and Wan needs {_LEAST_RAM // GIB}"
    return None


def wan_obstacle() -> str | None:
    """Why `auto` cannot choose `wan` here, or None if it can. Downloads no weights."""
    if obstacle := gpu_obstacle():
        return obstacle
    try:
        checkpoint = find_checkpoint(DEFAULT_MODEL)
        wanted: list[tuple[str, tuple[str, ...], str | None]] = [(DEFAULT_MODEL, WEIGHTS, None)]
        wanted += [(each.repository, (each.file,), each.revision) for each in checkpoint.adapters if each.repository]
        for repository, patterns, revision in wanted:
            size = hub.bytes_to_fetch(repository, patterns, revision)
            if size is None:
                hub.fetch(repository, patterns, revision)  # from the cache, or not at all
            else:
                hub.check_room(repository, size)
    except ModelError as error:
        return str(error)
    return None
