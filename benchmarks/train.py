"""One LoRA step of Wan at the real 1.3B size, the share of it spent waiting for data, and the loading of an example.

python -m benchmarks.train [--steps 12] [--tiny]

The weights are random, so nothing is downloaded. With no GPU, the step is on a small clip; that has run in 23 GiB of
RAM. The figures are printed after the last step; the run then saves, samples and exports.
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
FULL_CLIP, SMALL_CLIP = (1024, 81), (256, 5)  # width and frames


def footage_and_recipe(folder, base, steps, width, frames):
    scene = panorama(2 * width)
    runs.write_video(folder / "spin.mp4", [np.roll(scene, 3 * index, axis=1) for index in range(2 * frames)])
    return folder, runs.recipe(
        steps,
        batch=1,
        width=width,
        model={"base": str(base), "lora_rank": 32},
        data={"frames": frames},
        cameras={"aspects": [16 / 9]},
        run={"recompute": True, "workers": WORKERS},
        sampling={"steps": 1},
    )


def loading(scratch):
    data, recipe = footage_and_recipe(scratch / "full", scratch / "base", 1, *FULL_CLIP)
    examples = Examples(
        prepare(data, None, scratch / "prepared" / "training" / "data", recipe, no_progress), recipe, 16
    )
    seconds = race({"one": lambda: examples[0, range(1)]}, rounds=3)["one"]
    print_table(["Loading an example, in one process", "Seconds"], [[clip_name(*FULL_CLIP), f"{seconds:.2f}"]])


def stepping(scratch, device, steps, tiny):
    clip, out = FULL_CLIP if device.is_cuda else SMALL_CLIP, scratch / "out"
    size = {"transformer": TINY} if tiny else {"transformer": WAN_1_3B, "vae_width": 96}
    base = save_wan(scratch / "base", vace=False, dtype=device.dtype, **size)
    data, recipe = footage_and_recipe(scratch / "data", base, WARM_UP + steps, *clip)

    def report(stage, done, total):
        if (stage, done) != ("training", total):
            return
        seconds, waits = (np.mean(runs.log_of(out, name)[WARM_UP:]) for name in ("seconds", "data_seconds"))
        row = {
            "Model": f"{'Tiny Wan' if tiny else 'Wan 1.3B'} on the {device.name}",
            "Clip": clip_name(*clip),
            "Step": f"{seconds:.2f} s",
            "Waiting for data": f"{waits / seconds:.1%}",
            "Peak GPU memory": f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if device.is_cuda else "",
        }
        print_table(list(row), [list(row.values())])

    train(data, out, recipe, progress=report)


def clip_name(width, frames):
    return f"{width}×{width // 2}×{frames}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--tiny", action="store_true", help="a tiny model, to try the benchmark itself")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stepping(Path(folder), choose_device(), options.steps, options.tiny)
        loading(Path(folder))
