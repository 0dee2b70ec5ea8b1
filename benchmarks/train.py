"""One LoRA step of Wan at the real 1.3B size, and the share of it that is spent waiting for data.

python -m benchmarks.train [--steps 8]

The weights are random, so nothing is downloaded. With no GPU, a tiny model at 128×64 stands in.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import print_table
from tests import runs
from tests.checkpoints import TINY, WAN_1_3B, save_wan
from tests.scenes import panorama
from world360.engine.training.trainer import train

WARM_UP = 3  # steps, in which the loader's processes start and the VAE compiles


def main(steps):
    real = torch.cuda.is_available()
    width, frames = (1024, 81) if real else (128, 17)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        size = {"transformer": WAN_1_3B, "vae_width": 96, "dtype": torch.bfloat16} if real else {"transformer": TINY}
        base = save_wan(folder / "base", vace=False, **size)
        scene = panorama(2 * width)
        runs.write_video(folder / "data" / "spin.mp4", [np.roll(scene, 3 * i, axis=1) for i in range(2 * frames)])
        recipe = runs.recipe(
            WARM_UP + steps,
            batch=1,
            width=width,
            model={"base": str(base), "lora_rank": 32},
            data={"frames": frames},
            cameras={"aspects": [16 / 9]},
            run={"recompute": True, "workers": 4 if real else 1},
            sampling={"steps": 1},
        )
        train(folder / "data", folder / "out", recipe)
        seconds, waits = (np.mean(runs.log_of(folder / "out", name)[WARM_UP:]) for name in ("seconds", "data_seconds"))
    model = f"Wan 1.3B on {torch.cuda.get_device_name()}" if real else "tiny Wan on the CPU"
    peak = f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if real else ""
    row = [model, f"{width}×{width // 2}×{frames}", f"{seconds:.2f} s", f"{waits / seconds:.1%}", peak]
    print_table(["Model", "Clip", "Step", "Waiting for data", "Peak GPU memory"], [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    main(parser.parse_args().steps)
