"""The gradient of the training loss: L1 and SSIM, summed over pixels.

SSIM is taken over 8×8 windows at a stride of 4, as video encoders do, which needs only sums over 4×4 blocks.
"""

import numpy as np

from world360.native.arrays import Floats, Image
from world360.native.parallel import kernel, run_parallel

BLOCK = 4
SSIM_SHARE = 0.2
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
L1_KNEE = 0.04  # errors below this count quadratically, so that steps settle


def loss_gradient(image: Floats, target: Image, gains: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Compare `image` [3, H, W] with `target` [3, H, W] times `gains` [3]; `weights` has one value a block.

    Returns the gradient by the image, and the weighted sums [2, 3] of each channel of the image and of the target.
    Pixels beyond the last whole block do not count.
    """
    rows, columns = weights.shape
    scales = (gains / 255).astype(np.float32)
    sums = np.empty((3, 4, rows, columns), np.float32)
    run_parallel(_sum_blocks, rows, image, target, scales, sums)
    d_image = np.empty_like(image)
    d_image[:, rows * BLOCK :] = d_image[:, :, columns * BLOCK :] = 0
    run_parallel(_spread_gradient, rows, image, target, scales, weights, sums, d_image)
    return d_image, np.einsum("csyx,yx->sc", sums[:, :2], weights)


@kernel
def _sum_blocks(start: int, stop: int, image: Floats, target: Image, scales: Floats, sums: Floats) -> None:
    """The sums of x, y, x² + y² and x·y, where x is the image and y the target."""
    columns = sums.shape[3]
    down = np.empty((4, columns * BLOCK), np.float32)
    for channel in range(3):
        scale = scales[channel]
        for row in range(start, stop):
            for i in range(columns * BLOCK):
                xs = ys = squares = products = np.float32(0)
                for j in range(BLOCK):
                    at = np.uint64(row * BLOCK + j)
                    x, y = image[channel, at, i], np.float32(target[channel, at, i]) * scale
                    xs, ys, squares, products = xs + x, ys + y, squares + x * x + y * y, products + x * y
                down[0, i], down[1, i], down[2, i], down[3, i] = xs, ys, squares, products
            for kind in range(4):
                wide, narrow = down[kind], sums[channel, kind, row]
                for i in range(columns):
                    narrow[i] = wide[BLOCK * i] + wide[BLOCK * i + 1] + wide[BLOCK * i + 2] + wide[BLOCK * i + 3]


@kernel
def _add_windows(sums: Floats, weights: Floats, row: int, windows: Floats) -> None:
    """Over a window, SSIM's gradient is a + b·x + c·y. Add those of the windows that start at this row of blocks."""
    f = np.float32
    mean, top, low = f(1 / (2 * BLOCK) ** 2), np.uint64(row), np.uint64(row + 1)
    for i in range(weights.shape[1] - 1):
        x = mean * (sums[0, top, i] + sums[0, top, i + 1] + sums[0, low, i] + sums[0, low, i + 1])
        y = mean * (sums[1, top, i] + sums[1, top, i + 1] + sums[1, low, i] + sums[1, low, i + 1])
        squares = mean * (sums[2, top, i] + sums[2, top, i + 1] + sums[2, low, i] + sums[2, low, i + 1])
        products = mean * (sums[3, top, i] + sums[3, top, i + 1] + sums[3, low, i] + sums[3, low, i + 1])
        weight = min(min(weights[top, i], weights[top, i + 1]), min(weights[low, i], weights[low, i + 1]))
        over_level, over_spread = f(1) / (x * x + y * y + f(SSIM_C1)), f(1) / (squares - x * x - y * y + f(SSIM_C2))
        level = (f(2) * x * y + f(SSIM_C1)) * over_level
        structure = (f(2) * (products - x * y) + f(SSIM_C2)) * over_spread
        scale = f(-2 * SSIM_SHARE * BLOCK**2) * mean * weight
        c = scale * level * over_spread
        windows[0, i + 1] += scale * structure * over_level * (y - level * x) + c * (structure * x - y)
        windows[1, i + 1] -= c * structure
        windows[2, i + 1] += c


@kernel
def _spread_gradient(
    start: int, stop: int, image: Floats, target: Image, scales: Floats, weights: Floats, sums: Floats, d_image: Floats
) -> None:
    rows, columns = weights.shape
    windows, terms = np.empty((3, columns + 1), np.float32), np.empty((4, columns * BLOCK), np.float32)
    one = np.float32(1)
    for channel in range(3):
        scale = scales[channel]
        for row in range(start, stop):
            windows.fill(0)
            for first in range(max(row - 1, 0), min(row + 1, rows - 1)):
                _add_windows(sums[channel], weights, first, windows)
            for i in range(columns):
                a, b = windows[0, i] + windows[0, i + 1], windows[1, i] + windows[1, i + 1]
                c, l1 = windows[2, i] + windows[2, i + 1], np.float32(1 - SSIM_SHARE) * weights[row, i]
                for j in range(BLOCK):
                    at = np.uint64(BLOCK * i + j)
                    terms[0, at], terms[1, at], terms[2, at], terms[3, at] = a, b, c, l1
            for j in range(row * BLOCK, (row + 1) * BLOCK):
                xs, ys, out = image[channel, j], target[channel, j], d_image[channel, j]
                for i in range(columns * BLOCK):
                    x, y = xs[i], np.float32(ys[i]) * scale
                    slope = min(max((x - y) * np.float32(1 / L1_KNEE), -one), one)
                    out[i] = terms[0, i] + terms[1, i] * x + terms[2, i] * y + terms[3, i] * slope
