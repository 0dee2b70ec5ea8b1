import numpy as np

from world360.native.colour import yuv_from_rgb


def test_a_block_matches_the_equations_of_bt709():
    image = np.random.default_rng(0).integers(256, size=(40, 150, 3), dtype=np.uint8)
    r, g, b = np.moveaxis(image[6:38, 10:144] / 255, 2, 0)
    luma = 0.2126 * r + 0.7152 * g + 0.0722 * b
    blue, red = (d.reshape(16, 2, 67, 2).mean(axis=(1, 3)) for d in ((b - luma) / 1.8556, (r - luma) / 1.5748))
    planes = yuv_from_rgb(image, range(6, 38), range(10, 144))
    for plane, expected in zip(planes, (16 + 219 * luma, 128 + 224 * blue, 128 + 224 * red), strict=True):
        assert np.abs(plane - expected).max() < 0.501
