"""A light, coloured mesh from depth maps: a signed distance field, and surface nets over it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import trimesh

from world360.errors import InputError
from world360.files import replacing
from world360.native.arrays import Floats, Ints
from world360.native.remap import resize_erp
from world360.recon.surface import Surface
from world360.recon.viewpoint import SKY_DISTANCE

GLTF_FROM_WORLD = np.diag([1.0, -1.0, -1.0])  # y up and z backward; its own inverse
CELL = 0.05  # the smallest cell, in typical distances from a camera to what it sees
GROWTH = 0.06  # of a cell, for each cell's width away from the path
MOST_CELLS, MOST_FACES = 1_000_000, 80_000
TRUNCATION = 2.5  # cells behind a surface that count as solid
REACH = SKY_DISTANCE / 3


def fuse_mesh(surfaces: Sequence[Surface]) -> trimesh.Trimesh:
    """The mesh in glTF's axes, facing the cameras, with at most MOST_FACES triangles. The sky is left open."""
    coarseness = 1.0
    while True:
        axes = _grid(surfaces, coarseness)
        excess = (math.prod(map(len, axes)) / MOST_CELLS) ** (1 / 3)
        if excess <= 1:
            vertices, faces = _surface_nets(_signed_distances(surfaces, axes), axes)
            excess = math.sqrt(len(faces) / MOST_FACES)
            if excess <= 1:
                break
        coarseness *= 1.1 * excess
    colours = np.pad(_colours(vertices, surfaces), ((0, 0), (0, 1)), constant_values=255)
    return trimesh.Trimesh(vertices @ GLTF_FROM_WORLD, faces, vertex_colors=colours, process=False)


def _signed_distances(surfaces: Sequence[Surface], axes: Sequence[Floats]) -> Floats:  # -> [X, Y, Z]
    """Positive in free space, negative just behind a surface, and NaN where no camera can tell."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    x, y, z = np.meshgrid(*(TRUNCATION * np.gradient(axis) for axis in axes), indexing="ij", sparse=True)
    thickness = np.maximum(np.maximum(x, y), z).ravel()
    total, votes = np.zeros((2, len(points)), np.float32)
    for surface in surfaces:
        pixels, distances = surface.locate(points)
        clearance = (surface.distance.take(pixels) - distances) * surface.facing.take(pixels) / thickness
        vote = (clearance > -1) * (np.where(surface.known, 1, 0.05) * surface.facing).take(pixels) / (distances + 0.1)
        total, votes = total + vote * np.minimum(clearance, 1), votes + vote
    with np.errstate(invalid="ignore"):
        return (total / votes).reshape([len(axis) for axis in axes])


def save_mesh(mesh: trimesh.Trimesh, path: Path) -> None:
    """As GLB, unlit: the colours already hold the scene's light, and glTF's default material is a dark metal."""

    def unlit(tree: dict[str, Any]) -> None:
        tree["extensionsUsed"] = ["KHR_materials_unlit"]
        tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {"KHR_materials_unlit": {}}}]
        for each in tree.get("meshes", ()):
            each["primitives"][0]["material"] = 0

    with replacing(path) as partial:
        partial.write_bytes(trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh), tree_postprocessor=unlit))


def load_mesh(path: Path) -> trimesh.Trimesh:
    try:
        return trimesh.load_mesh(path, process=False, skip_materials=True)
    except Exception as error:  # trimesh has no error class of its own
        raise InputError(f"{path}: is missing or damaged; `world360 reconstruct` makes it") from error


def floor_drop(mesh: trimesh.Trimesh, eye: Floats) -> float | None:
    """How far the floor lies under a place in the world: the median of the level faces within 45° of straight down."""
    offsets = mesh.triangles_center @ GLTF_FROM_WORLD - eye
    under = (mesh.face_normals[:, 1] > 0.7) & (np.hypot(offsets[:, 0], offsets[:, 2]) < offsets[:, 1])
    if not under.any():
        return None
    solid_angles = mesh.area_faces[under] / np.square(offsets[under]).sum(axis=1)
    return float(np.quantile(offsets[under, 1], 0.5, weights=solid_angles, method="inverted_cdf"))


def _grid(surfaces: Sequence[Surface], coarseness: float) -> list[Floats]:
    """Grid lines along x, y and z round all that is not sky: even along the path, and ever wider beyond it."""
    path = np.array([surface.camera.position for surface in surfaces])
    seen, ranges = [path], [np.ones(1)]
    for surface in surfaces:
        distance = cv2.resize(surface.distance, (128, 64), interpolation=cv2.INTER_NEAREST)
        near = distance < REACH
        seen.append(surface.camera.position + (surface.camera.resized((128, 64)).rays() * distance[..., None])[near])
        ranges.append(distance[near])
    low, high = np.percentile(np.concatenate(seen), [0.05, 99.95], axis=0)
    cell, growth = coarseness * CELL * float(np.median(np.concatenate(ranges))), coarseness * GROWTH

    def widening(extent: float) -> Floats:
        count = math.ceil(math.asinh(max(extent, 0) * growth / cell) / growth) + 2
        return cell / growth * np.sinh(growth * np.arange(1, count + 1))

    axes = []
    for first, last, least, most in zip(path.min(axis=0), path.max(axis=0), low, high, strict=True):
        middle = first + cell * np.arange(math.ceil((last - first) / cell) + 1)
        before, after = first - widening(first - least)[::-1], middle[-1] + widening(most - middle[-1])
        axes.append(np.concatenate([before, middle, after], dtype=np.float32))
    return axes


def _surface_nets(field: Floats, axes: Sequence[Floats]) -> tuple[Floats, Ints]:
    """A quad across each grid edge whose ends differ in sign, joining a vertex in each of the four cells round it."""
    quads, crossings = [], []
    for axis in range(3):
        along, across, over = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        ends = field[tuple(slice(1 + step, size - 1 + step) for step, size in zip(along, field.shape, strict=True))]
        starts = field[1:-1, 1:-1, 1:-1]
        crossed = (starts * ends <= 0) & ((starts < 0) != (ends < 0))  # never where one end is unknown
        corner, a, b = np.argwhere(crossed) + 1, starts[crossed], ends[crossed]
        cells = corner[:, None] - np.array([across + over, over, 0 * over, across])  # [E, 4, 3]
        cells = np.where((a < 0)[:, None, None], cells, cells[:, ::-1])
        quads.append(np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), field.shape))
        place = corner + along * (a / (a - b))[:, None]
        crossings.append(np.stack([np.interp(place[:, i], np.arange(len(axes[i])), axes[i]) for i in range(3)], 1))
    cells, corners = np.unique(np.concatenate(quads), return_inverse=True)
    sums = np.zeros((len(cells), 3))
    np.add.at(sums, corners, np.concatenate(crossings)[:, None])
    return sums / np.bincount(corners.ravel())[:, None], corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _colours(vertices: Floats, surfaces: Sequence[Surface]) -> Ints:
    """Linear 8-bit colours, as glTF defines vertex colours, mostly from the nearest viewpoint that sees each vertex."""
    total, weights = np.zeros((len(vertices), 3)), np.zeros((len(vertices), 1))
    for surface in surfaces:
        pixels, distances = surface.locate(vertices)
        picture = resize_erp(resize_erp(surface.viewpoint.image, (256, 128)), surface.camera.size).reshape(-1, 3)
        mismatch = np.abs(surface.distance.take(pixels) / distances - 1)
        weight = ((surface.weight.take(pixels) + 1e-3) / (distances * (0.05 + mismatch)) ** 2)[:, None]
        total, weights = total + weight * picture[pixels], weights + weight
    srgb = total / weights / 255
    return np.rint(255 * np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)).astype(np.uint8)
