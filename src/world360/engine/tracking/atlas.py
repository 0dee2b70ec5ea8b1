"""The stations of a leg, the matches between them, and their adjustment."""

import math
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from world360.engine.tracking.anchor import Anchor
from world360.engine.tracking.clues import Clues
from world360.engine.tracking.sighting import Sighting
from world360.native.arrays import Floats, Size
from world360.recon.pinhole.odometry import Odometry, View, find_path
from world360.recon.pinhole.turn_bundle import Link, adjust
from world360.recon.pinhole.turns import Matches, Turn, spread_points

USABLE_LENS = 0.04  # the sigma of log focal below which a measurement beats a guess
MOST_TRAVELLING = 32  # stations whose path is found together
_PARALLAX_BIAS = 0.025  # of log focal, in a pan that shows some parallax
_SURE_PATH = 0.5  # the least `Odometry.sure_share`


@dataclass
class Station:
    """Where the camera was when it took an anchor."""

    anchor: Anchor
    clues: Clues
    frame: int  # its number in the leg
    rotation: Floats = field(default_factory=lambda: np.eye(3))  # leg_from_camera
    zoom: float = 1.0  # its focal length over the shot's first
    parent: int = 0  # the station from which it was found,
    step: Sighting | None = None  # and how; None if it was only guessed
    place: int = 0  # how many steps the camera had travelled

    @property
    def heading(self) -> Floats | None:
        """Of the step that led here, in the camera's axes."""
        return None if self.step is None or self.step.heading is None else self.step.heading @ self.step.turn.rotation


def _spare_parallax(steps: list[Sighting]) -> float:
    """The pixels of parallax that are left after a hand's share of the turning."""
    parallax = sum(np.median(np.hypot(*step.parallax.T)) for step in steps if step.motion == "travelling")
    turning = sum(math.hypot(*step.turn.rotation[:2, 2]) * step.turn.focal for step in steps)
    return float(parallax - 0.15 * turning)


class Atlas:
    def __init__(self, first: Station, size: Size, focal: float) -> None:
        self.stations = [first]
        self.size, self.focal = size, focal
        self.focal_sigma = math.inf  # of log focal, as these stations alone measure it
        self.odometry: Odometry | None = None
        self._links: list[Link] = []

    @property
    def rotations(self) -> Floats:
        return np.array([station.rotation for station in self.stations])

    @property
    def travels(self) -> bool:
        """Whether there is more parallax than a hand that pans would cause."""
        steps = [station.step for station in self.stations if station.step is not None]
        # A pan's hand moves sideways. So steps along the view count alone too, or a long pan would outweigh a walk.
        onward = [step for step in steps if step.heading is not None and abs(step.heading[2]) > 0.7]
        return _spare_parallax(steps) > 3 or _spare_parallax(onward) > 10

    def snapshot(self) -> "Atlas":
        """A copy that another thread may read while tracking goes on."""
        atlas = copy(self)
        atlas.stations = [copy(station) for station in self.stations]
        return atlas

    def turn_to(self, index: int, rotation: Floats, zoom: float) -> Turn:
        """From a station, to a camera in the leg's axes."""
        station = self.stations[index]
        return Turn(station.rotation.T @ rotation, self.focal * station.zoom, zoom / station.zoom)

    def link(self, index: int, sighting: Sighting | None) -> None:
        """Join the newest station to another: by its matches, or else only by the turn that is believed."""
        first, second = self.stations[index], self.stations[-1]
        observed = sighting is not None and sighting.motion != "travelling"
        if sighting is not None and observed:
            matches = sighting.matches[sighting.explained]
            matches = replace(matches, first=matches.first / first.zoom, second=matches.second / second.zoom)
        else:
            points, turn = spread_points(self.size), Turn(first.rotation.T @ second.rotation, self.focal)
            matches = Matches.plain(turn.carry(points), points, 0.01 if sighting else 1e-6)
        self._links.append(Link(index, len(self.stations) - 1, matches, observed))

    def measure(self, known_sigma: float) -> None:
        """Adjust the stations as a camera that only turns; the lens too, if they measure it about as well as known."""
        bundle = adjust(self.rotations, self.focal, self._links)
        bias = min(_PARALLAX_BIAS, 10 * bundle.focal_sigma) if self.stations[-1].place else 0.0
        self.focal_sigma = math.inf if self.travels else math.hypot(bundle.focal_sigma, bias)
        if self.focal_sigma >= min(USABLE_LENS, 2 * known_sigma):
            bundle = adjust(self.rotations, self.focal, self._links, self.focal)
        self._place(bundle.rotations, bundle.focal)

    def measure_path(self) -> None:
        """Find where the stations of a travelling camera are, if that can be done surely."""
        if not self.travels or len(self.stations) > 2 * MOST_TRAVELLING:
            return
        views = [self._view(station) for station in self.stations]
        odometry = find_path(views, self.focal * self.stations[0].zoom)
        if odometry.sure_share >= _SURE_PATH:
            self.odometry, self.focal_sigma = odometry, odometry.focal_sigma
            self._place(odometry.scene.rotations, odometry.scene.focal / self.stations[0].zoom)

    def set_focal(self, focal: float) -> None:
        """Fit the stations to a lens that is known from elsewhere."""
        if self.odometry is not None:
            self.odometry = self.odometry.with_focal(focal * self.stations[0].zoom)
            self._place(self.odometry.scene.rotations, focal)
        elif focal != self.focal:
            self._place(adjust(self.rotations, self.focal, self._links, focal).rotations, focal)

    def _view(self, station: Station) -> View:
        anchor, step = station.anchor, station.step
        if step is None:
            guessed = self.turn_to(station.parent, station.rotation, station.zoom)
            return View(anchor.grey, anchor.quick_points, station.parent, guessed, None)
        matches = step.matches[step.explained]
        return View(anchor.grey, anchor.quick_points, station.parent, step.turn, matches, step.heading, step.is_leap)

    def _place(self, rotations: Floats, focal: float) -> None:
        for station, rotation in zip(self.stations, rotations, strict=True):
            station.rotation = rotation
        self.focal = focal
