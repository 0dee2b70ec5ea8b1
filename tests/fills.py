"""Masks of what a camera sees, and measures of a filled panorama."""

import cv2
import numpy as np

from world360 import native


def seen(width, fov_x, pitch=0, yaws=(0,), size=(160, 112)):
    picture = np.zeros(size[::-1], np.uint8)
    rotations = (native.rotation_from_angles(yaw, pitch) for yaw in yaws)
    return np.any([native.perspective_to_erp(picture, r, fov_x, (width, width // 2))[1] > 0 for r in rotations], axis=0)


def photo(width):
    return seen(width, 68)


def sweep(width):
    """A pan of 155°, about 20° above and below the horizon."""
    return seen(width, 65, yaws=range(-45, 46, 15), size=(160, 90))


def hidden(pixels, known):
    return np.where(known[..., None], pixels, np.uint8(128))


def wrap_step(pixels):
    """The mean step across the wrap, over that of the four column pairs on either side."""
    steps = np.abs(np.diff(np.roll(pixels, 5, axis=1)[:, :10].astype(float), axis=1)).mean(axis=(0, 2))
    return steps[4] / max(np.delete(steps, 4).mean(), 0.01)


def fine_contrast(pixels, known):
    """The mean Laplacian of the invented part within 15° of the horizon, over that of the seen part there."""
    detail = np.abs(cv2.Laplacian(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.CV_32F))
    rows = slice(len(pixels) * 5 // 12, len(pixels) * 7 // 12)
    return detail[rows][~known[rows]].mean() / detail[rows][known[rows]].mean()


def border_step(pixels, known):
    """The largest of the first three mean steps out of the seen part, over the last step inside it."""
    steps = np.zeros(4)
    for down, across in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        rows, columns = np.nonzero(known & ~np.roll(known, (-down, -across), (0, 1)))
        outwards = np.arange(-1, 4)[:, None]
        line = pixels[(rows + down * outwards).clip(0, len(known) - 1), (columns + across * outwards) % known.shape[1]]
        steps += np.abs(np.diff(line.astype(float), axis=0)).sum(axis=(1, 2))
    return steps[1:].max() / steps[0]


def pinch(pixels, pitch):
    """Steps round a pole over steps towards it, within 20° of it. Smeared rows give far more than 1."""
    side = pixels.shape[1] // 8
    view = native.erp_to_perspective(pixels, native.rotation_from_angles(0, pitch), 40, (side, side))
    down, across = np.gradient(view.mean(axis=2))
    y, x = np.mgrid[:side, :side] - (side - 1) / 2
    radius = np.hypot(x, y) + 1e-9
    return (np.abs((across * y - down * x) / radius).mean() + 0.02) / (
        np.abs((across * x + down * y) / radius).mean() + 0.02
    )
