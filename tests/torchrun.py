"""Running generators in two processes under torchrun."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np


def differences_from_one_process(folder, jobs):
    """For each (generator class, settings, window), how far two ranks' frames are from a lone process's, in levels."""
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    on_the_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, *launch, "-m", "tests.torchrun", folder]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1], env=on_the_cpu)
    shared = [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(2)]
    return [np.abs(np.array(ranks, int) - alone) for alone, *ranks in zip(_run(jobs), *shared, strict=True)]


def _run(jobs):
    from tests.checkpoints import CPU

    return [np.stack(list(kind(settings, CPU).generate(window))) for kind, settings, window in jobs]


if __name__ == "__main__":
    import torch.distributed as dist

    results = _run(pickle.loads(Path(sys.argv[1], "jobs").read_bytes()))
    Path(sys.argv[1], f"rank{dist.get_rank()}").write_bytes(pickle.dumps(results))
