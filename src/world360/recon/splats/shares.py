"""Dividing the world among depth maps, so that each piece of it is seeded once, from where it is seen best."""

from collections.abc import Sequence

import cv2
import numpy as np

from world360.native.arrays import Mask
from world360.recon.surface import Surface

SIZE = 256, 128
AGREEMENT = 0.06  # distances that differ by less than this share are of one surface
GUESSED = 0.02  # the worth of a depth that was only bridged, beside a measured one


def share_out(surfaces: Sequence[Surface]) -> list[Mask]:
    """For each surface, a small panorama that marks its share. What more maps see through than see is left out."""
    if len(surfaces) == 1:
        return [np.ones((1, 1), bool)]
    merits = [(s.weight + 1e-3) * np.where(s.known, 1, GUESSED) * np.sqrt(s.facing) / s.distance for s in surfaces]
    shares = []
    for index, surface in enumerate(surfaces):
        camera = surface.camera.resized(SIZE)
        distance, merit, known = (
            cv2.resize(values.astype(np.float32), SIZE, interpolation=cv2.INTER_NEAREST_EXACT).ravel()
            for values in (surface.distance, merits[index], surface.known)
        )
        points = camera.position + camera.rays().reshape(-1, 3) * distance[:, None]
        best, votes = np.ones(len(points), bool), known
        for other_index, other in enumerate(surfaces):
            if other_index != index:
                pixels, distances = other.locate(points)
                ratio = other.distance.take(pixels) / distances
                agrees = np.abs(ratio - 1) < AGREEMENT
                handicap = 1.02 if other_index < index else 1 / 1.02  # settles ties, as on the sky
                best &= ~(agrees & (merits[other_index].take(pixels) * handicap > merit))
                votes = votes + other.known.take(pixels) * (1.0 * agrees - (ratio > 1 + AGREEMENT))
        best, votes = best.reshape(SIZE[::-1]), votes.reshape(SIZE[::-1])
        shares.append((cv2.dilate(best.astype(np.uint8), np.ones((2, 2))) > 0) & (votes >= 0))
    return shares
