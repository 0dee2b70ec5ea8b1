"""Toy panoramas that a very small model can learn from in minutes: sky, clouds, houses and a spotted ground.

Colours and places are random, so nothing can be learnt by heart. Sizes vary little, which is what gives a lens away.
"""

import numpy as np

from world360.engine.media import save_picture
from world360.native.camera import Camera

WIDTH = 384
RAYS = Camera(WIDTH, WIDTH // 2).rays().astype(np.float32)
LATITUDE = np.degrees(-np.arcsin(RAYS[:, :1, 1]))
LONGITUDE = np.degrees(np.arctan2(RAYS[:1, :, 0], RAYS[:1, :, 2]))


def toy_panorama(seed):
    random = np.random.default_rng(seed)
    height = (np.abs(LATITUDE) / 90)[..., None]
    haze, zenith = random.uniform([170, 180, 190], 250), random.uniform([10, 30, 110], [70, 100, 220])
    earth = random.uniform([70, 70, 20], [190, 180, 90])
    sky, ground = haze + (zenith - haze) * height**0.7, earth * (1.1 - 0.8 * height)
    picture = np.repeat(np.where(LATITUDE[..., None] > 0, sky, ground), WIDTH, axis=1)

    turns = np.arange(44)  # spots spread evenly, on a spiral, and then jostled
    down, round_about = 1 - (2 * turns + 1) / len(turns), 2.39996 * turns + random.uniform(0, 2 * np.pi)
    spots = np.stack([np.sqrt(1 - down**2) * np.sin(round_about), down, np.sqrt(1 - down**2) * np.cos(round_about)], 1)
    for spot in spots + random.normal(0, 0.08, spots.shape):
        inside = RAYS @ (spot / np.linalg.norm(spot)) > np.cos(np.radians(random.uniform(9, 11)))
        if spot[1] < -0.4:
            picture[inside] = random.uniform(200, 255)
        elif spot[1] > 0.2:
            picture[inside] = 0.4 * picture[inside] + random.uniform(0, 130, 3)

    for middle in (np.arange(10) + random.uniform(-0.2, 0.2, 10)) * 36 + random.uniform(0, 36):
        across = np.abs((LONGITUDE - middle + 180) % 360 - 180) < random.uniform(10, 13)
        picture[across & (LATITUDE > -4) & (random.uniform(13, 19) > LATITUDE)] = random.uniform(10, 230, 3)
    return picture.clip(0, 255).astype(np.uint8)


def write_toys(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        save_picture(folder / f"{seed}.png", toy_panorama(seed), panoramic=True)
    return folder
