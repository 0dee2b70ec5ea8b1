"""SphereDiff beside its plain form: planning, one step, and an oracle's panorama.

python -m benchmarks.sphere [planning] [step] [oracle] [--data PANORAMAS]

On a GPU, `step` runs the SANA 1.6B, LTX-Video 2B and Wan 1.3B transformers with random weights; on a CPU, tiny ones.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import print_table, race
from benchmarks.wan_video import wrap_step
from tests import checkpoints
from tests.oracles import BlockVae, oracle_estimate, true_views
from tests.plain_lattice import nearest_neighbour_plan, queue_view
from tests.scenes import panorama, psnr
from world360 import native
from world360.engine.diffusion.device import choose_device
from world360.engine.diffusion.ranks import Ranks
from world360.engine.diffusion.sampler import noise_like, sample, shifted_sigmas
from world360.engine.diffusion.vae import pixels_from_video
from world360.engine.generators.sphere import SphereGenerator
from world360.engine.generators.sphere.canvas import Canvas
from world360.engine.media import read_picture
from world360.engine.settings import Settings
from world360.native.lattice import FEW_VIEWS, PAPER_VIEWS, fibonacci_lattice, plan_views, points_for, view_rotations


def planning():
    points, rotations = fibonacci_lattice(2600), view_rotations(PAPER_VIEWS)
    side, listed = plan_views(points, rotations).cells.shape[1], points.tolist()
    seconds = race(
        {
            "Plain Python queue": lambda: [queue_view(listed, rotation, side) for rotation in rotations],
            "`plan_views`": lambda: plan_views(points, rotations),
        },
        rounds=3,
    )
    rows = [(name, f"{1000 * each:.1f}", f"{max(seconds.values()) / each:.0f}×") for name, each in seconds.items()]
    print_table(["89 views of 2,600 points", "ms", "Speed"], rows)


@torch.no_grad()
def one_step(folder, device):
    def seconds(preset, singly=False, network=True):
        generator = SphereGenerator(Settings(model=folder, preset=preset, guidance=4), device)
        backbone, plan = generator.backbone, generator.plan
        frames = 80 // backbone.stride + 1 if generator.fps else 1
        shape = 1, backbone.network.config.in_channels * backbone.patch**2, frames, 1, plan.point_count
        batches = (
            [[view] for view in generator.canvas.mine] if singly else generator.batches(frames * plan.cells[0].size)
        )
        if not network:
            generator.denoise_views = lambda views, state, sigma, control: state
        return device.seconds(partial(generator.step, torch.randn(shape, device=device.where), 0.5, batches, {}))

    plain, ours, fusion = seconds("quality", singly=True), seconds("default"), seconds("default", network=False)
    return f"{plain:.2f}", f"{ours:.2f}", f"{plain / ours:.1f}×", f"{fusion / ours:.2%}"


def step():
    device, rows = choose_device(), []
    wan = (1024, checkpoints.WAN_1_3B) if device.is_cuda else (128, checkpoints.TINY)
    makers = {
        "SANA": partial(checkpoints.save_sana, full_size=device.is_cuda),
        "LTX-Video": partial(checkpoints.save_ltx, full_size=device.is_cuda, view=512 if device.is_cuda else 32),
        "Wan": lambda folder: checkpoints.save_wan(folder, *wan, vace=False),
    }
    for name, save in makers.items():
        with tempfile.TemporaryDirectory() as folder:
            rows.append((name, *one_step(save(Path(folder)), device)))
    print_table([f"A step on the {device.name}", "89 views singly, s", "Ours, s", "Speed", "Gather and fusion"], rows)


def oracle_panorama(truth, plan, freedom):
    """Sample the lattice with a denoiser that knows each view of `truth`. A point carries 4×4 pixels."""
    vae, views = BlockVae(4, 1), list(range(len(plan.cells)))
    clean = vae.encode(true_views(truth, plan, 4 * plan.cells.shape[1]))
    canvas = Canvas(plan, vae, 1, truth.shape[1::-1], torch.device("cpu"), Ranks())

    def denoise(state, sigma):
        return canvas.fuse(
            [views], lambda _: oracle_estimate(clean, canvas.gather(state, views), sigma, freedom), (48, 1)
        )

    noise = partial(noise_like, torch.empty(1, 48, 1, 1, plan.point_count), np.random.default_rng(0))
    return pixels_from_video(next(canvas.decode(sample(denoise, noise, shifted_sigmas(6, 1), "euler"))))[0]


def oracle(scenes):
    points, rows = fibonacci_lattice(points_for(19)), []
    scenes = [native.resize_erp(scene, (384, 192)) for scene in scenes]
    for rings in (PAPER_VIEWS, FEW_VIEWS):
        queue = plan_views(points, view_rotations(rings))
        for name, plan in (("Queue", queue), ("Nearest neighbour", nearest_neighbour_plan(points, queue))):
            figures = []
            for truth in scenes:
                exact, free = (oracle_panorama(truth, plan, freedom) for freedom in (0, 0.2))
                figures.append((psnr(exact, truth), psnr(free, truth), wrap_step(exact[None])))
            repeats = 1 - np.mean([len(np.unique(view)) / view.size for view in plan.cells])
            rows.append(
                (name, len(plan.cells), f"{repeats:.0%}", *(f"{each:.2f}" for each in np.mean(figures, axis=0)))
            )
    print_table(
        ["Sampling", "Views", "Repeated cells", "Exact oracle, dB", "Oracle that reads its noise, dB", "Wrap"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "tables", nargs="*", default=["planning", "step", "oracle"], help="any of: planning step oracle"
    )
    parser.add_argument("--data", type=Path, help="a folder of equirectangular JPEGs; by default, the demo scene")
    given = parser.parse_args()
    if "planning" in given.tables:
        planning()
    if "step" in given.tables:
        step()
    if "oracle" in given.tables:
        oracle([read_picture(path) for path in sorted(given.data.glob("*.jpg"))] if given.data else [panorama()])


if __name__ == "__main__":
    main()
