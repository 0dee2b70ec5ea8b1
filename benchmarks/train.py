"""One LoRA step of Wan at the real 1.3B size, and the share of it that is spent waiting for data.

python -m benchmarks.train [--steps 12]

The weights are random, so nothing is downloaded. With no GPU, a tiny model at 128×64 stands in. The figures are printed
after the last step; the run then goes on to save, sample and export, as any does.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import print_table, race
from tests import runs
from tests.checkpoints import TINY, WAN_1_3B, save_wan
from tests.scenes import panorama
from world360.engine.diffusion.device import choose_device
from world360.engine.training.examples import Examples
from world360.engine.training.preparation import prepare
from world360.engine.training.trainer import train
from world360.report import no_progress

WARM_UP = 3  # steps, in which the loader's processes start and the VAE compiles
WORKERS = 2  # each has two batches ready after the warm-up, so a short run would hide a slow loader


def main(steps):
    device = choose_device()
    width, frames = (1024, 81) if device.is_cuda else (128, 17)
    size = {"transformer": WAN_1_3B, "vae_width": 96} if device.is_cuda else {"transformer": TINY}
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "data"), Path(scratch, "out")
        base = save_wan(Path(scratch, "base"), vace=False, dtype=device.dtype, **size)
        scene = panorama(2 * width)
        runs.write_video(data / "spin.mp4", [np.roll(scene, 3 * index, axis=1) for index in range(2 * frames)])
        recipe = runs.recipe(
            WARM_UP + steps,
            batch=1,
            width=width,
            model={"base": str(base), "lora_rank": 32},
            data={"frames": frames},
            cameras={"aspects": [16 / 9]},
            run={"recompute": True, "workers": WORKERS},
            sampling={"steps": 1},
        )

        def report(stage, done, total):
            if (stage, done) != ("training", total):
                return
            seconds, waits = (np.mean(runs.log_of(out, name)[WARM_UP:]) for name in ("seconds", "data_seconds"))
            examples = Examples(prepare(data, None, out / "training" / "data", recipe, no_progress), recipe, 16)
            loading = race({"one": lambda: examples[0, range(1)]}, rounds=2)["one"]
            row = {
                "Model": f"{'Wan 1.3B' if device.is_cuda else 'Tiny Wan'} on the {device.name}",
                "Clip": f"{width}×{width // 2}×{frames}",
                "Step": f"{seconds:.2f} s",
                "Waiting for data": f"{waits / seconds:.1%}",
                f"Loading an example, in one of {WORKERS} workers": f"{loading:.2f} s",
                "Peak GPU memory": f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if device.is_cuda else "",
            }
            print_table(list(row), [list(row.values())])

        train(data, out, recipe, progress=report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    main(parser.parse_args().steps)
