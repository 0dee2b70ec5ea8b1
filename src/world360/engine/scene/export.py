"""`export_world`: skyboxes, and sets of splats, collider and skybox that line up in an engine."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import trimesh

from world360.engine.folder import RECORD, building_in
from world360.engine.media import save_picture
from world360.engine.scene.footage import has_path
from world360.engine.scene.targets import TARGETS, Target
from world360.engine.settings import Settings
from world360.engine.world import World
from world360.errors import InputError, OutputError
from world360.native.arrays import Floats, Image
from world360.native.camera import CUBE_ROTATIONS, Camera, rotation_from_angles
from world360.native.cube import erp_to_cube
from world360.native.raster.drawing import render_splats
from world360.native.remap import erp_to_perspective, rotate_erp
from world360.native.splats import Splats
from world360.recon.mesh import GLTF_FROM_WORLD, floor_drop, load_mesh, save_mesh
from world360.recon.splats.thinning import overdraw, thin_splats
from world360.recon.splats.views import cube_faces
from world360.report import Progress, no_progress

_PLACES = 8  # along the path, from which thinned splats must look right; half as many round a single place
_HEAD_ROOM = 0.08  # how far those places stray from it, in camera heights
_MOST_BOB = 1.3  # how much higher or lower than usual a camera is believed to be held
_MOST_WIDTH = 2048  # at which they are compared


@dataclass(frozen=True)
class Export:
    folder: Path
    summary: list[str]  # lines for people; export.json has the figures


def export_world(
    world: World | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    target: str = "gltf",
    at: float | None = None,
    camera_height: float | None = None,
    max_splats: int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Export:
    """Write a finished world's files for `target` into `output`, by default export-TARGET in the world's folder.

    `at` is the second that the skybox shows. The origin is on the floor under the camera at that moment.
    """
    settings = Settings(camera_height=camera_height, max_splats=max_splats)  # checks them
    world = world if isinstance(world, World) else World.open(world)
    if target not in TARGETS:
        raise InputError(f"there is no target {target!r}; choose from {', '.join(TARGETS)}")
    rules = TARGETS[target]
    folder = Path(output or world.folder / (f"export-{target}" if at is None else f"export-{target}-{at:g}s"))
    if (folder / RECORD).exists():
        raise OutputError(f"{folder}: holds a world, which an export would replace; choose another folder")

    path = _main_shot(world)
    moves = has_path(world.cameras[path])
    moment = world.times[path.start] if at is None else at
    panorama = world.skybox if at is None and not moves else world.panorama_at(moment)
    index = world.index_at(moment)
    if rules.splat_files and not path.start <= index < path.stop:
        first, last = world.times[path.start], world.times[path.stop - 1]
        raise InputError(f"{world.folder}: its 3D world is the shot from {first:.2f} to {last:.2f} s, not {at:g} s")

    figures: dict[str, object] = {"target": target, "time": moment, "placing": rules.placing}
    with building_in(folder, overwrite=overwrite) as staging:
        if rules.splat_files:
            eye, places = world.cameras[index].position, [camera.position for camera in world.cameras[path]]
            figures |= _write_solids(staging, world, rules, settings, panorama, eye, places, progress or no_progress)
        _write_sky(staging, panorama, rules.sky_yaw)
        (staging / "export.json").write_text(json.dumps(figures, indent=2) + "\n")
    return Export(folder, [*_describe(figures), rules.placing])


def _main_shot(world: World) -> slice:
    """The frames that the 3D world was made from."""
    return slice(*max(pairwise([*world.record.shots, len(world.times)]), key=lambda ends: ends[1] - ends[0]))


def _write_sky(folder: Path, panorama: Image, yaw: float) -> None:
    turned = rotate_erp(panorama, rotation_from_angles(yaw)) if yaw else panorama
    save_picture(folder / "skybox.png", turned, panoramic=True)
    side = 2 ** max(2, round(math.log2(panorama.shape[1] / math.pi)))  # some engines need a power of two
    (folder / "cube").mkdir()
    for name, face in zip(CUBE_ROTATIONS, erp_to_cube(panorama, side), strict=True):
        save_picture(folder / "cube" / f"{name}.png", face)


def _write_solids(
    folder: Path,
    world: World,
    rules: Target,
    settings: Settings,
    panorama: Image,
    eye: Floats,
    path: list[Floats],
    progress: Progress,
) -> dict[str, object]:
    splats, collider = world.splats, load_mesh(world.folder / "mesh.glb")
    drop = _height_over_floor(collider, eye, path)
    if drop is None:
        raise InputError(f"{world.folder}: mesh.glb has no floor under the camera; use --target skybox")
    scale = (settings.camera_height or drop) / drop
    figures: dict[str, object] = {"camera_height": round(scale * drop, 4), "scale": round(scale, 6)}

    budget = min(rules.most_splats or len(splats), settings.max_splats or len(splats))
    if rules.most_splats or budget < len(splats):
        width = min(panorama.shape[1], _MOST_WIDTH)
        here = Camera(width, width // 2, position=eye)
        count = _PLACES if np.ptp(path, axis=0).any() else _PLACES // 2
        strays = np.random.default_rng(0).normal(size=(count, 3)) * _HEAD_ROOM * drop
        places = [
            path[i] + stray for i, stray in zip(np.linspace(0, len(path) - 1, count, dtype=int), strays, strict=True)
        ]
        thinned = thin_splats(
            splats, [replace(here, position=p) for p in places], budget, rules.most_overdraw, progress
        )
        figures["before"], figures["after"] = (_measure(each, here, panorama) for each in (splats, thinned))
        splats = thinned

    shift = -scale * (eye + np.array([0, drop, 0]))
    splats = splats.transformed(np.eye(3), shift, scale)
    with ThreadPoolExecutor() as pool:
        list(pool.map(splats.save, [folder / name for name in rules.splat_files]))
    save_mesh(collider.apply_scale(scale).apply_translation(GLTF_FROM_WORLD @ shift), folder / "collider.glb")
    return figures | {"splats": len(splats), "offset": shift.round(6).tolist()}


def _height_over_floor(collider: trimesh.Trimesh, eye: Floats, path: list[Floats]) -> float | None:
    """The path's usual height stands in where the floor is missing or far from it, as ground that no camera saw is."""
    places = np.unique(np.array(path)[np.linspace(0, len(path) - 1, 2 * _PLACES, dtype=int)], axis=0)
    here, drops = floor_drop(collider, eye), [drop for place in places if (drop := floor_drop(collider, place))]
    if not drops:
        return here
    usual = float(np.median(drops))
    return here if here and 1 / _MOST_BOB < here / usual < _MOST_BOB else usual


def _measure(splats: Splats, camera: Camera, panorama: Image) -> dict[str, float]:
    faces = cube_faces(camera, 1, np.random.default_rng(1))
    drawn = np.concatenate([render_splats(splats, face) for face in faces])
    truth = np.concatenate([erp_to_perspective(panorama, face.rotation, face.fov_x, face.size) for face in faces])
    psnr = min(cv2.PSNR(drawn, truth), 99)
    return {"splats": len(splats), "psnr": round(psnr, 2), "overdraw": round(overdraw(splats, [camera]), 1)}


def _describe(figures: dict[str, object]) -> list[str]:
    lines = []
    if "splats" in figures:
        lines.append(
            f"{figures['splats']:,} splats; the floor is at 0, and the camera {figures['camera_height']:.2f} m up."
        )
    before, after = figures.get("before"), figures.get("after")
    if isinstance(before, dict) and isinstance(after, dict):
        lines.append(
            f"Thinning from {before['splats']:,} costs {before['psnr'] - after['psnr']:.1f} dB against the panorama "
            f"({before['psnr']:.1f} to {after['psnr']:.1f}); overdraw goes from {before['overdraw']:.0f} to "
            f"{after['overdraw']:.0f} splats a pixel."
        )
    return lines
