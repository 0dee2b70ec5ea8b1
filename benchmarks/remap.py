"""Remapping beside numpy with OpenCV and, where installed, py360convert, pyequilib, torch and FFmpeg's v360.

python -m benchmarks.remap [--widths 512 2048 8192] [--baseline-only] [--data FOLDER_OF_CLIPS]
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import print_table, race
from tests.references import V360
from tests.scenes import panorama, psnr
from world360 import native
from world360.engine.demo import demo_frames
from world360.engine.media import open_source

ANGLES = YAW, PITCH, ROLL = 150.0, 20.0, 5.0  # the view crosses the seam
ROTATION = native.rotation_from_angles(*ANGLES)
OURS, BASELINE = "world360", "numpy + cv2"
PEERS = (BASELINE, "torch", "v360", "py360convert", "pyequilib")
Contenders = dict[str, Callable[[], object]]


def numpy_maps(rays: np.ndarray, erp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [3, H, W]
    """A careful baseline: float32 throughout, one plane for each axis, and the camera's own rays made only once."""
    x, y, z = (ROTATION.astype(np.float32) @ rays.reshape(3, -1)).reshape(rays.shape)
    height, width = erp.shape[:2]
    return (
        np.arctan2(x, z) * (width / math.tau) + (width - 1) / 2,
        np.arcsin(y.clip(-1, 1)) * (height / math.pi) + (height - 1) / 2,
    )


def moving(erp: np.ndarray, camera: native.Camera, peers: bool) -> Contenders:
    """Every call is for a new rotation, so nobody may keep its maps."""
    rays = np.ascontiguousarray(np.moveaxis(camera.rays(), -1, 0), np.float32)
    contenders: Contenders = {
        OURS: (lambda: native.rotate_erp(erp, ROTATION))
        if camera.is_panoramic
        else (lambda: native.erp_to_perspective(erp, ROTATION, camera.fov_x, camera.size)),
        BASELINE: lambda: cv2.remap(erp, *numpy_maps(rays, erp), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP),
    }
    if not peers:
        return contenders
    import torch

    planes = np.ascontiguousarray(np.moveaxis(erp, -1, 0))
    floats, directions = torch.from_numpy(planes)[None].float(), torch.from_numpy(rays)

    def grid_sample() -> object:
        x, y, z = torch.tensordot(torch.from_numpy(ROTATION).float(), directions, 1)
        grid = torch.stack([torch.atan2(x, z) / math.pi, torch.asin(y.clamp(-1, 1)) / (math.pi / 2)], dim=-1)
        return torch.nn.functional.grid_sample(floats, grid[None], padding_mode="border", align_corners=False)

    contenders["torch"] = grid_sample
    frame = V360.planar(erp)
    contenders["v360"] = lambda: V360(frame, camera, ANGLES, "linear")(frame)
    if find_spec("py360convert") and not camera.is_panoramic:
        import py360convert

        yaws = iter(np.linspace(YAW, YAW + 1, 100))  # it caches the maps of a repeated pose
        fov, shape = (camera.fov_x, camera.fov_y), camera.size[::-1]
        contenders["py360convert"] = lambda: py360convert.e2p(erp, fov, next(yaws), PITCH, shape, ROLL)
    if find_spec("equilib"):
        import equilib

        turn, tensor = dict(zip(("yaw", "pitch", "roll"), np.radians(ANGLES), strict=True)), torch.from_numpy(planes)
        contenders["pyequilib"] = (
            (lambda: equilib.equi2equi(tensor, turn))
            if camera.is_panoramic
            else (lambda: equilib.equi2pers(tensor, turn, camera.height, camera.width, camera.fov_x))
        )
    return contenders


def repeat(call: Callable[[], object], count: int) -> None:
    for _ in range(count):
        call()


def print_races(widths: list[int], peers: bool, frames: int) -> None:
    rows = []
    for width in widths:
        erp = native.resize_erp(panorama(2048), (width, width // 2))
        view = native.Camera(width * 15 // 32, width * 135 // 512, 90)  # 1920×1080 from 4096×2048
        for name, camera in (
            (f"{view.width}×{view.height} view of", view),
            ("Rotate", native.Camera(width, width // 2)),
        ):
            runs = {who: partial(repeat, call, frames) for who, call in moving(erp, camera, peers).items()}
            seconds = {who: total / frames for who, total in race(runs, rounds=3 if frames > 1 else 9).items()}
            cells = [
                f"{seconds[p] * 1e3:.1f} ({seconds[p] / seconds[OURS]:.1f}×)" if p in seconds else "–" for p in PEERS
            ]
            rows.append([f"{name} {width}×{width // 2}", f"{seconds[OURS] * 1e3:.2f}", *cells])
    print_table(["Moving camera, ms", OURS, *PEERS], rows)


def print_other_calls() -> None:
    erp, size = native.resize_erp(panorama(2048), (4096, 2048)), (2048, 1024)
    camera, wide = native.Camera(1280, 720, 70, ROTATION), native.Camera(1920, 1080, 90, ROTATION)
    picture, faces = native.erp_to_perspective(erp, ROTATION, 70, camera.size), native.erp_to_cube(erp, 1024)
    fixed, frame = native.FixedView(wide, (4096, 2048)), V360.planar(erp)
    filtered = V360(frame, wide, ANGLES, "linear")
    calls: Contenders = {
        "720p onto its region of 2048×1024": lambda: native.perspective_to_erp(
            picture, ROTATION, 70, size, native.view_region(camera, size)
        ),
        "720p onto all of 2048×1024": lambda: native.perspective_to_erp(picture, ROTATION, 70, size),
        "4096×2048 to six 1024 faces": lambda: native.erp_to_cube(erp, 1024),
        "Six 1024 faces to 4096×2048": lambda: native.cube_to_erp(faces, (4096, 2048)),
        "Resize 4096×2048 to 2048×1024": lambda: native.resize_erp(erp, size),
        "Fixed 1080p view of 4096×2048: `FixedView`": lambda: fixed(erp),
        "Fixed 1080p view of 4096×2048: v360": lambda: filtered(frame),
    }
    print_table(["Call", "ms"], [(name, f"{seconds * 1e3:.1f}") for name, seconds in race(calls, 9).items()])


def print_round_trips(paths: list[Path]) -> None:
    """Put a picture into a 2048×1024 panorama and take it out again; compare both at the panorama's pixel density."""
    rows, target = [], native.Camera(2048, 1024)
    pictures = {"demo": next(demo_frames(1))} | {path.name: next(open_source(path).frames()).image for path in paths}
    for name, picture in pictures.items():
        camera = native.Camera(picture.shape[1], picture.shape[0], 70, native.rotation_from_angles(40, -5, 2))
        scale = min(target.focal / camera.focal, 1)
        small = camera.resized((round(camera.width * scale), round(camera.height * scale)))
        truth = cv2.resize(picture, small.size, interpolation=cv2.INTER_AREA)
        positions = np.nan_to_num(small.pixels(target.rays()) - 0.5).clip(-1, max(small.size)).astype(np.float32)
        plain = cv2.remap(truth, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        ours, _ = native.perspective_to_erp(picture, camera.rotation, 70, target.size)
        views = [native.erp_to_perspective(erp, camera.rotation, 70, camera.size) for erp in (ours, plain)]
        scores = [psnr(truth, cv2.resize(view, small.size, interpolation=cv2.INTER_AREA)) for view in views]
        rows.append([name, *(f"{score:.1f}" for score in scores)])
    print_table(["Round trip, dB", OURS, "INTER_AREA + bilinear"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="*", default=[512, 2048, 4096, 8192])
    parser.add_argument("--baseline-only", action="store_true")
    parser.add_argument("--frames", type=int, default=10, help="calls in a row, as in a video; 1 for lone calls")
    parser.add_argument("--data", type=Path, help="a folder of MP4 clips for the round trip")
    arguments = parser.parse_args()
    print_races(arguments.widths, not arguments.baseline_only, arguments.frames)
    print_other_calls()
    print_round_trips(sorted(arguments.data.glob("*.mp4")) if arguments.data else [])


if __name__ == "__main__":
    main()
