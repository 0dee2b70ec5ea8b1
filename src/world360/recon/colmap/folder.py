"""Writing a COLMAP folder that other splat trainers accept: pinhole images, masks and a sparse model."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from world360.native.arrays import Floats
from world360.native.camera import Camera
from world360.native.cube import erp_to_cube
from world360.recon.colmap.worker import call_in_worker
from world360.recon.rig.structure import Observations, Structure, faces_of
from world360.recon.viewpoint import SKY_DISTANCE, Viewpoint

_POINTS_FROM_DEPTH = 10_000


def write_colmap(folder: Path, viewpoints: Sequence[Viewpoint], structure: Structure | None = None) -> None:
    """`structure` has one camera for each viewpoint. Without it, the points are samples of the viewpoints' depth."""
    structure = structure or _sample_depth(viewpoints)
    observations, colours = structure.observations, np.zeros(structure.points.shape, np.uint8)
    is_masked = any(view.weight is not None and not view.weight.all() for view in viewpoints)
    for index, view in enumerate(viewpoints):
        seen = observations[observations.cameras == index]
        colours[seen.points] = _pick(view.image, view.camera, seen.rays @ view.camera.rotation.T)
        _write_faces(folder / "images", f"{index:04}_{{}}.jpg", view.camera, view.image[..., ::-1])
        if is_masked:
            usable = np.ones((2, 4), np.uint8) if view.weight is None else (view.weight > 0).astype(np.uint8)
            mask = cv2.resize(255 * usable, view.camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
            _write_faces(folder / "masks", f"{index:04}_{{}}.jpg.png", view.camera, mask)
    (folder / "sparse" / "0").mkdir(parents=True)
    call_in_worker("world360.recon.colmap.model:save_model", folder / "sparse" / "0", structure, colours)


def _write_faces(folder: Path, pattern: str, camera: Camera, image: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    faces = faces_of(camera)
    pictures = erp_to_cube(image, faces["front"].width) if camera.is_panoramic else [image]
    for name, picture in zip(faces, pictures, strict=True):
        path = folder / pattern.format(name)
        path.write_bytes(cv2.imencode(path.suffix, picture)[1])


def _pick(image: np.ndarray, camera: Camera, directions: Floats) -> np.ndarray:
    height, width = image.shape[:2]
    x, y = camera.resized((width, height)).pixels(directions).astype(int).T
    return image[y.clip(0, height - 1), x.clip(0, width - 1)]


def _sample_depth(viewpoints: Sequence[Viewpoint]) -> Structure:
    rng, points, owners, rays = np.random.default_rng(0), [], [], []
    with_depth = [(index, view.camera, view.depth) for index, view in enumerate(viewpoints) if view.depth is not None]
    for index, camera, depth in with_depth:
        pixels = rng.uniform(size=(_POINTS_FROM_DEPTH // len(with_depth), 2))
        if camera.is_panoramic:  # evenly over the sphere
            pixels[:, 1] = np.arccos(1 - 2 * pixels[:, 1]) / math.pi
        directions = camera.rays(pixels * camera.size)
        distances = np.minimum(_pick(depth, camera, directions), SKY_DISTANCE)
        directions, distances = directions[distances > 0], distances[distances > 0]
        points.append(camera.position + directions * distances[:, None])
        rays.append(directions @ camera.rotation)
        owners += [index] * len(directions)
    observations = Observations(np.array(owners), np.arange(len(owners)), np.concatenate(rays))
    return Structure([view.camera for view in viewpoints], np.concatenate(points), observations)
