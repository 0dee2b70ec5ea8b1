"""Our trainer beside a plain gsplat loop (default strategy, from COLMAP's points), on one NVIDIA GPU.

python -m benchmarks.splats_gpu [--seed N] [--steps 30000]

Both learn from the same reconstruction of a rendered walk, and are scored 0.3 m off its path with base colour only.
Our time includes seeding, the mesh and the files. The peer's leaves out loading and scoring.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
import torch
from scipy.spatial import KDTree
from torch.nn import functional

from benchmarks.splats import off_the_path, reconstructed
from benchmarks.timing import print_table
from tests.rooms import make_room, walk, world_from_room
from tests.scenes import psnr
from tests.splat_reference import Viewer
from world360.native import CUBE_ROTATIONS, Camera, Splats, erp_to_perspective
from world360.native.splats import SH_DC
from world360.recon.splats.raster_gsplat import gsplat_obstacle

# The defaults of gsplat's example trainer. The rate of the means is in units of the scene's size.
RATES = {"means": 1.6e-4, "scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "sh0": 2.5e-3, "shN": 2.5e-3 / 20}


def ssim(a, b):  # [1, 3, H, W] each
    taps = torch.exp(-((torch.arange(11, device=a.device) - 5) ** 2) / 4.5)
    taps = (taps / taps.sum()).expand(15, 1, 1, 11)
    rows = functional.conv2d(torch.cat([a, b, a * a, b * b, a * b], dim=1), taps, groups=15)
    x, y, xx, yy, xy = functional.conv2d(rows, taps.mT, groups=15).split(3, dim=1)
    return (
        (2 * x * y + 1e-4) * (2 * (xy - x * y) + 9e-4) / (x * x + y * y + 1e-4) / (xx + yy - x * x - y * y + 9e-4)
    ).mean()


def plain_loop(points, colours, viewpoints, steps, device="cuda"):
    """Yields the step, the seconds so far and the splats, at each tenth of the way."""
    import gsplat

    def tensor(array):
        return torch.tensor(np.asarray(array), dtype=torch.float32, device=device)

    side, images, poses = round(2 * viewpoints[0].camera.focal), [], []
    for viewpoint in viewpoints:
        for turn in CUBE_ROTATIONS.values():
            images.append(erp_to_perspective(viewpoint.image, turn, 90, (side, side)))
            poses.append(
                Camera(side, side, 90, viewpoint.camera.rotation @ turn, viewpoint.camera.position).camera_from_world
            )
    images, poses = tensor(images) / 255, tensor(poses)
    lens = tensor([[[side / 2, 0, side / 2], [0, side / 2, side / 2], [0, 0, 1]]])
    path = np.array([viewpoint.camera.position for viewpoint in viewpoints])
    size = 1.1 * float(np.linalg.norm(path - path.mean(axis=0), axis=1).max())
    spacing = np.sqrt(np.square(KDTree(points).query(points, 4)[0][:, 1:]).mean(axis=1)) + 1e-6
    start = {
        "means": points,
        "scales": np.log(spacing)[:, None].repeat(3, axis=1),
        "quats": np.random.default_rng(0).random((len(points), 4)),
        "opacities": np.full(len(points), np.log(0.1 / 0.9)),
        "sh0": (colours[:, None] / 255 - 0.5) / SH_DC,
        "shN": np.zeros((len(points), 15, 3)),
    }
    p = torch.nn.ParameterDict({name: tensor(values) for name, values in start.items()})
    rates = RATES | {"means": RATES["means"] * size}
    optimisers = {name: torch.optim.Adam([p[name]], rate, eps=1e-15) for name, rate in rates.items()}
    decay = torch.optim.lr_scheduler.ExponentialLR(optimisers["means"], 0.01 ** (1 / steps))
    strategy = gsplat.DefaultStrategy(refine_stop_iter=steps // 2)
    state, seconds, started = strategy.initialize_state(size), 0.0, time.perf_counter()
    for step, view in enumerate(np.random.default_rng(0).integers(len(images), size=steps)):
        shapes = p["means"], p["quats"], p["scales"].exp(), p["opacities"].sigmoid()
        sh, options = torch.cat([p["sh0"], p["shN"]], dim=1), {"sh_degree": min(step // 1000, 3), "packed": False}
        drawn, _, info = gsplat.rasterization(*shapes, sh, poses[view][None], lens, side, side, **options)
        strategy.step_pre_backward(p, optimisers, state, step, info)
        drawn, truth = drawn.permute(0, 3, 1, 2), images[view].permute(2, 0, 1)[None]
        (0.8 * functional.l1_loss(drawn, truth) + 0.2 * (1 - ssim(drawn, truth))).backward()
        for optimiser in optimisers.values():
            optimiser.step()
            optimiser.zero_grad()
        decay.step()
        strategy.step_post_backward(p, optimisers, state, step, info)
        if (step + 1) % (steps // 10) == 0:
            arrays = [p[name].detach().cpu().numpy() for name in ("means", "scales", "quats", "opacities", "sh0")]
            seconds += time.perf_counter() - started
            yield step + 1, seconds, Splats(*arrays)
            started = time.perf_counter()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--steps", type=int, default=30_000)
    arguments = parser.parse_args()
    if obstacle := gsplat_obstacle():
        parser.exit(2, f"gsplat cannot run: {obstacle}\n")

    scene, cameras = make_room(arguments.seed), walk(arguments.seed, 24, (2048, 1024))
    with TemporaryDirectory() as folder:
        world, viewpoints, ours = reconstructed(np.stack([scene.render(each)[0] for each in cameras]), folder)
        splats, points = world.splats, list(pycolmap.Reconstruction(Path(folder, "colmap/sparse/0")).points3D.values())
        positions, colours = np.array([point.xyz for point in points]), np.array([point.color for point in points])
    placed, views = world_from_room(world.cameras, cameras), off_the_path(cameras)

    def row(name, seconds, splats):
        viewer = Viewer(splats.to_ply(0))
        score = np.mean([psnr(viewer.draw(placed(view))[0], scene.render(view)[0]) for view in views])
        return name, seconds, f"{len(splats):,}", f"{score:.1f}"

    rows = [row(f"world360 ({world.report.findings['splats'].source})", ours, splats)]
    for step, seconds, peer in plain_loop(positions, colours, viewpoints, arguments.steps):
        rows.append(row(f"Plain gsplat, {step:,} steps", f"{seconds:.0f}", peer))
    print_table((torch.cuda.get_device_name(), "Seconds", "Splats", "0.3 m off the path, dB"), rows)


if __name__ == "__main__":
    main()
