"""Telling sky, leaves, walls and floors apart, by colour and texture alone."""

import cv2
import numpy as np

from world360.engine.generators.patch.grid import blur, blur_within, distance_to, ramp
from world360.engine.generators.patch.scene import UP, Scene, to_colours, to_tones
from world360.native.arrays import Floats, Mask

_NIGHT = float(to_tones(np.array(10)))  # all things this dark look alike


def is_outdoors(scene: Scene) -> bool:
    """Going by vegetation or rough ground, for want of a sky."""
    return bool(_green_share(scene, scene.seen) > 0.12 or np.median(scene.roughness[scene.seen]) > 0.23)


def stands_on_grass(scene: Scene) -> bool:
    below = scene.seen & (scene.latitudes < 0)
    return bool(below.any()) and _green_share(scene, below) > 0.35


def _green_share(scene: Scene, cells: Mask) -> float:
    red, green, blue = scene.tones[cells].T
    return float(np.mean(green > np.maximum(red, blue) + 0.03))


def may_be_leafy(expected: Floats | None) -> bool:  # [3]
    return expected is None or bool(expected[1] > expected[2] + 0.03)


def find_leaves(scene: Scene) -> Mask:
    """Rough green, with the gaps of sky in it."""
    red, green, blue = np.moveaxis(scene.tones, -1, 0)
    leafy = (green > blue + 0.04) & (green > red - 0.01) & (scene.roughness > 0.15)
    return blur_within(leafy[..., None], scene.seen, 2.5)[..., 0] > 0.2


def wall_likeness(scene: Scene, side: int) -> Floats:
    """From 0 to 1: whether each cell's look carries on across the horizon in its column, as only a wall's does."""
    likeness = np.zeros(scene.shape, np.float32)
    for latitude in (4, 9):
        row = int(np.abs(scene.latitudes + side * latitude).argmin())
        distances = _lengths(scene.look - scene.look[row])
        likeness += 0.5 * ramp(distances, 0.5, 0.15) * scene.seen[row]
    return likeness * ramp(scene.brightness, _NIGHT, _NIGHT + 0.3)


def find_sky(scene: Scene, seen: Mask, wall: Floats) -> Mask:
    """Blue, or pale and brighter than the rest; open to the picture's top; and not a curtain or a white wall."""
    red, green, blue = np.moveaxis(to_colours(scene.tones), -1, 0)
    darkest = np.minimum(np.minimum(red, green), blue)
    clear = (blue > red + 12) & (blue > green + 2 - 0.06 * blue) & (blue > 80)
    pale = (darkest > np.clip(1.2 * np.median(darkest[scene.seen]), 130, 170)) & (blue > red - 30)
    likely = seen & (clear | pale)
    count, parts = cv2.connectedComponents(likely.view(np.uint8), connectivity=4)

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(parts[likely], values[likely], count)

    rim = seen & ~np.vstack([np.zeros_like(seen[:3]), seen[:-3]]) & (scene.latitudes > 0.6 * scene.top)
    areas = np.maximum(totals(likely), 1)
    open_air = totals(rim) * (totals(wall) < 0.45 * areas)
    sky = (open_air > 0.01 * rim.sum())[parts] & (open_air.sum() > 0.05 * rim.sum())
    # Shaded clouds are any smooth colour, so the sky takes in whatever smooth patch it touches.
    slope = cv2.morphologyEx(scene.brightness, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    smooth = seen & (slope < 0.1)
    count, parts = cv2.connectedComponents(smooth.view(np.uint8), connectivity=4)
    shares = np.bincount(parts[smooth], sky[smooth], count) / np.maximum(np.bincount(parts[smooth], None, count), 1)
    sky |= (shares > 0.15)[parts]
    # Sky ends in a skyline. A column with no step from top to below the horizon is a pale wall, or fog.
    rows = scene.look[np.abs(scene.latitudes[:, 0] - scene.top / 3 + 4) < scene.top / 3 + 4]
    steps = _lengths(rows[4:] - rows[:-4]).max(axis=0, initial=0)
    walled = distance_to(((steps < 0.25) & seen.any(axis=0))[None]) < 4
    if 4 * (sky & ~walled).sum() > sky.sum():
        sky &= ~walled
    if not sky.any():
        return sky
    # So are clouds that the low sun has coloured: they are light, and stand on nothing.
    count, parts = cv2.connectedComponents((seen & ~sky).view(np.uint8), connectivity=4)
    light = np.bincount(parts.ravel(), (scene.brightness - scene.brightness[sky].mean() + 0.1).ravel(), count) > 0
    light[parts[scene.latitudes[:, 0] < 2]] = False
    return sky | light[parts]


def is_open_air(scene: Scene, sky: Mask, share: float, wall: Floats) -> bool:
    """Lamps, windows and pale walls also pass for sky. `share` is its part of the picture's top."""
    red, _, blue = scene.tones[sky].mean(axis=0)
    walled, upright = wall[sky].mean(), scene.uprightness[sky].mean()
    is_likely = share > 0.08 if blue > red + 0.15 else share > 0.18 and upright < 0.25
    return bool(is_likely and walled + upright < 0.45 and (walled < 0.28 or share > 0.7))


def find_material(scene: Scene, side: int, seen: Mask, heights: Floats, wall: Floats) -> Floats:
    """How far each cell is from the commonest look near the picture's edge, favouring what is even and level."""
    features = scene.look.copy()
    features[..., :3] = 2.5 * features[..., :3] - 1.8 * features[..., :3].mean(axis=2, keepdims=True)  # hue over light
    wall = np.maximum(wall * ramp(scene.uprightness, -0.3, 0), ramp(scene.uprightness, 0.1, 0.4))
    features[..., 3] *= 2
    patchiness = blur_within(np.abs(features - blur_within(features, scene.seen, 5)), scene.seen, 3).sum(axis=2)
    weights = heights ** (6 if side == UP else 3) * (1.1 - wall) * (0.2 + ramp(patchiness, 0.4, 0.1))
    if side == UP:
        weights *= 0.1 + ramp(scene.roughness, 0.3, 0.1)
    else:
        weights *= 0.3 + ramp(scene.brightness, _NIGHT, _NIGHT + 0.4)
        weights *= 1 + 4 * find_leaves(scene)
    running = np.cumsum(weights[seen], dtype=float)
    picks = np.searchsorted(running, (np.arange(300) + 0.5) / 300 * running[-1])
    samples = features[seen][picks]
    distances = _lengths(samples[:, None] - samples)
    best = np.exp(-((distances / 0.25) ** 2)).sum(axis=1).argmax()
    radius = np.clip(2 * np.percentile(distances[best], 45), 0.15, 0.5)
    unlike = _lengths(features - samples[best]) / radius
    unlike = np.maximum(unlike, patchiness / (2.2 * np.median(patchiness[seen & (unlike < 1)]) + 0.05))
    return np.maximum(ramp(blur(np.minimum(unlike, 2), 1), 0.7, 1.3), ramp(scene.uprightness, 0.15, 0.4))


def _lengths(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def find_wires(scene: Scene) -> Mask:
    """Cells crossed by something thin and dark, such as a mast or a twig."""
    rows, columns = scene.shape
    grey = cv2.resize(scene.source[..., 2], (2 * columns, 2 * rows), interpolation=cv2.INTER_AREA)
    lines = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, np.ones((3, 3), np.uint8))
    lines = lines > 4 + 3 * cv2.blur(lines, (15, 15)).astype(np.int16)  # it must stand out from a cloud's own texture
    return lines.reshape(rows, 2, columns, 2).any(axis=(1, 3))
