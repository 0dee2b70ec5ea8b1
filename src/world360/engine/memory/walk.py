"""The memory of a camera that travels: keyframes with depth, and a chain of stations along their path.

Each station inherits what its neighbour holds, so an invention keeps its place as the camera passes it. Between
stations, the two nearest are reprojected and faded together. Keyframes and stations wait on disk.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np

from world360.engine.memory.base import Recall, resized_mask
from world360.engine.memory.geometry import corridor, followed, merged, sky_dome
from world360.engine.memory.shelf import Shelf
from world360.engine.memory.stations import Keyframe, Station, build_station, carried_nearness, fade_over, seen_nearness
from world360.native.arrays import Floats, Image, Size
from world360.native.camera import Camera
from world360.native.remap import resize_erp, shift_erp
from world360.recon.depth.layout import read_layout
from world360.recon.viewpoint import Viewpoint

_GEOMETRY_WIDTH = 512
_SPACING = 0.12  # between stations, as a share of the distance to the nearest quarter of the scene
_ECHO_REACH = 30  # station spacings
_LEAST_ECHO = 0.15  # of the panorama
_NEIGHBOURS = 32  # keyframes that a station may be painted from


def station_spacing(nearness: Floats) -> float:
    return _SPACING / max(float(np.percentile(nearness, 75)), 1e-3)


class WalkMemory:
    """Remember every keyframe before the first recall."""

    def __init__(self, size: Size, folder: Path, eye_height: float) -> None:
        self.size = size
        self._geometry_size = min(size[0], _GEOMETRY_WIDTH), min(size[0], _GEOMETRY_WIDTH) // 2
        self._eye_height = eye_height
        self._cameras: list[Camera] = []
        self._images, self._depths, self._stations = Shelf(folder, 12), Shelf(folder, 64), Shelf(folder, 4)
        self._sites = np.empty((0, 3))  # where stations stand
        self._spacings: list[float] = []
        self._built: set[int] = set()
        self._sky: Image | None = None
        self._recalled: tuple[Floats, Recall] | None = None

    def remember(self, keyframe: Viewpoint) -> None:
        assert keyframe.depth is not None
        nearness, position = 1 / keyframe.depth.astype(np.float32), keyframe.camera.position
        self._images[len(self._cameras)] = {"image": keyframe.image}
        self._depths[len(self._cameras)] = {"nearness": nearness}
        self._cameras.append(keyframe.camera)
        spacing = station_spacing(nearness)
        if np.linalg.norm(self._sites - position, axis=1).min(initial=np.inf) > spacing:
            self._sites = np.vstack([self._sites, position])
            self._spacings.append(spacing)

    @property
    def keyframe_count(self) -> int:
        return len(self._cameras)

    def picture(self, index: int) -> Viewpoint:
        """A keyframe, without its depth."""
        return Viewpoint(self._cameras[index], self._image(index))

    def imagine(self, panorama: Image, position: Floats, is_still: bool = False) -> None:
        for index, _ in self._near(position):
            self._fill(index, panorama, position, may_echo=is_still)

    def _fill(self, index: int, panorama: Image, position: Floats, may_echo: bool) -> None:
        station = self._station(index)
        if not station.holes.any():
            return
        offset = station.position - position
        picture = shift_erp(panorama, station.nearness, offset) if offset.any() else panorama.copy()
        cv2.copyTo(station.picture, resized_mask(~station.holes, self.size).view(np.uint8), picture)
        nearness, stretch = station.nearness, np.where(station.holes[..., None], 1, station.stretch)
        if len(self._built) == 1:  # nothing stands on the first guess at its shape yet, and now there is a picture
            layout = resize_erp(1 / read_layout(picture, self._eye_height).depth, self._geometry_size)
            nearness = merged(np.where(station.holes, np.nan, nearness), layout)
            self._sky = sky_dome(picture, nearness)
            if may_echo:
                nearness = self._echo(index, picture, nearness, station.inset)
        holes = np.zeros_like(station.holes)
        self._stations[index] = vars(Station(station.position, picture, nearness, station.inset, holes, stretch))
        self._recalled = None

    def unfilled(self, position: Floats) -> Iterator[Floats]:
        for index, _ in self._near(position):
            if self._station(index).holes.any():
                yield self._sites[index]

    def recall(self, position: Floats) -> Recall:
        if self._recalled is None or not np.array_equal(self._recalled[0], position):
            self._recalled = position, self._between_stations(position)
        return self._recalled[1]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_recalled": None}

    def _between_stations(self, position: Floats) -> Recall:
        near = [(self._station(index), share) for index, share in self._near(position)]
        station = near[0][0]
        picture, inset, nearness, holes = station.picture, station.inset, station.nearness, station.holes
        if not np.array_equal(station.position, position):
            nearness = _mixed([(followed(s.nearness, position - s.position), share) for s, share in near])

            def here(layer: Callable[[Station], np.ndarray]) -> np.ndarray:
                return _mixed([(shift_erp(layer(s), nearness, position - s.position), share) for s, share in near])

            picture, inset = here(lambda s: s.picture), here(lambda s: s.inset)
            if any(s.holes.any() for s, _ in near):
                holes = here(lambda s: s.holes.astype(np.float32)) > 0
        return Recall(picture, resize_erp(inset, self.size), holes if holes.any() else None, nearness)

    def _near(self, position: Floats) -> list[tuple[int, float]]:
        """The two nearest stations and their shares. A share falls to 0 before the third nearest takes its place."""
        distances = np.linalg.norm(self._sites - position, axis=1)
        nearest = np.argsort(distances)[:3]
        if distances[nearest[0]] == 0:
            return [(int(nearest[0]), 1.0)]
        weights = 1 / distances[nearest[:2]] - (1 / distances[nearest[2]] if len(nearest) > 2 else 0) + 1e-9
        return list(zip(nearest[:2].tolist(), (weights / weights.sum()).tolist(), strict=True))

    def _station(self, index: int) -> Station:
        if index not in self._built:
            self._stations[index] = vars(self._build(index))
            self._built.add(index)
        return Station(**self._stations[index])

    def _build(self, index: int) -> Station:
        position = self._sites[index]
        seen, useful = self._seen_from(position)
        parent = None
        if self._built:
            parent = self._station(min(self._built, key=lambda other: np.linalg.norm(self._sites[other] - position)))
            guess = carried_nearness(parent, position)
        else:
            guess = corridor(seen, self._heading(index), self._eye_height)
        guess = np.minimum(guess, 0.5 / self._spacings[index])  # the path never runs into what was only guessed
        return build_station(position, seen, guess, useful, parent, self.size, self._sky)

    def _seen_from(self, position: Floats) -> tuple[Floats, list[Keyframe]]:
        distances = np.linalg.norm([camera.position - position for camera in self._cameras], axis=1)
        keyframes = map(self._keyframe, np.argsort(distances, kind="stable")[:_NEIGHBOURS].tolist())
        return seen_nearness(position, keyframes, self._geometry_size)

    def _heading(self, index: int) -> Floats:
        along = self._sites[min(index + 2, len(self._sites) - 1)] - self._sites[max(index - 2, 0)]
        return along / np.linalg.norm(along) if along.any() else self._cameras[0].rotation[:, 2]

    def _echo_site(self, index: int) -> Floats:
        """The far end of the straight stretch that starts here. What is beside and behind it has been seen."""
        ahead = range(index, min(index + _NEIGHBOURS, len(self._sites)))
        far = _ECHO_REACH * self._spacings[index]
        near = takewhile(lambda other: np.linalg.norm(self._sites[other] - self._sites[index]) < far, ahead)
        straight = takewhile(lambda other: self._heading(other) @ self._heading(index) > 0.94, near)
        return self._sites[max(straight)]

    def _echo(self, index: int, picture: Image, nearness: Floats, inset: Floats) -> Floats:
        """Draw the same street from further on over the start's invention, and return the new nearness.

        It has the perspective that the rest of the walk will have, which a copy of the view ahead has not.
        """
        site = self._echo_site(index)
        seen, useful = self._seen_from(site)
        tube = corridor(seen, self._heading(index), self._eye_height) * (nearness > 0)
        echo = build_station(site, merged(seen, tube), tube, useful, None, self.size)
        lead = np.minimum(echo.inset, -inset)
        if (lead > 0).mean() < _LEAST_ECHO:
            return nearness
        fade_over(picture, echo.picture, lead)
        return np.where(lead > 0, echo.nearness, nearness)

    def _keyframe(self, index: int) -> Keyframe:
        return Keyframe(self._cameras[index], self._depths[index]["nearness"], partial(self._image, index))

    def _image(self, index: int) -> Image:
        return self._images[index]["image"]


def _mixed(layers: list[tuple[np.ndarray, float]]) -> np.ndarray:
    return layers[0][0] if len(layers) == 1 else cv2.addWeighted(*layers[0], *layers[1], 0)
