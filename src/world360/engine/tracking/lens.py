"""Which field of view to believe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from world360.engine.tracking.atlas import USABLE_LENS, Atlas
from world360.engine.tracking.leg import UNKNOWN_LENS
from world360.engine.tracking.levelling import upright_of
from world360.native.arrays import Size
from world360.native.camera import focal_from_fov, fov_from_focal
from world360.report import Finding, Report

DEFAULT_FOV = 65.0  # degrees along the picture's longer side: a phone's main camera
_SURE_TRACKING = 0.012  # these four are sigmas of log focal
_USABLE_PATH = 0.1  # a walk's vanishing points are seldom better, as it looks along them
_USABLE_LINES = 0.2
_SQUARENESS = 0.05  # what real buildings add, by not being quite square


@dataclass(frozen=True)
class Lens:
    fov_x: float
    finding: Finding
    note: str | None = None

    def tell(self, report: Report) -> None:
        report.findings["lens"] = self.finding
        if self.note:
            report.note(self.note)


@dataclass(frozen=True)
class LensHints:
    """What is known before any picture is seen."""

    size: Size
    given: float | None
    exif: float | None

    @property
    def guess(self) -> float:
        return self.given or self.exif or fov_from_focal(focal_from_fov(DEFAULT_FOV, max(self.size)), self.size[0])

    def choose(self, atlases: Sequence[Atlas], earlier: Lens | None = None) -> Lens:
        """The lens of a shot, from its measured legs. An `earlier` guess stands until there is a measurement."""
        width = atlases[0].size[0]
        weights = np.array([atlas.focal_sigma for atlas in atlases]) ** -2.0 + 1e-9
        logs = np.log([atlas.focal for atlas in atlases])
        mean = np.average(logs, weights=weights)
        sigma = math.sqrt(1 / weights.sum() + np.average((logs - mean) ** 2, weights=weights) / len(atlases))
        fov_x, spread = _degrees(math.exp(mean), sigma, width)
        is_sure = sigma < _SURE_TRACKING
        if self.given:
            is_wrong = is_sure and abs(fov_x - self.given) > max(1.5, 4 * spread)
            note = f"The field of view was given as {self.given:g}°, but the footage measures {fov_x:.1f}°."
            return Lens(self.given, Finding("option", False, f"{self.given:g}°, as given"), note if is_wrong else None)
        usable = _USABLE_PATH if any(atlas.odometry for atlas in atlases) else USABLE_LENS
        if is_sure or (sigma < usable and not self.exif):
            count = sum(len(atlas.stations) for atlas in atlases)
            return Lens(
                fov_x, Finding("tracking", is_sure, f"{fov_x:.1f}° ± {max(spread, 0.1):.1f}°, from {count} keyframes")
            )
        if self.exif:
            return Lens(self.exif, Finding("exif", False, f"{self.exif:.1f}°, from the picture's EXIF tags"))
        if earlier is not None:
            return earlier
        atlases[0].set_focal(focal_from_fov(self.guess, width))
        upright, _ = upright_of(atlases[0], UNKNOWN_LENS)
        sigma = math.hypot(_SQUARENESS, upright.focal_sigma * min(len(atlases[0].stations), 9) ** 0.5)
        if upright.is_built and sigma < _USABLE_LINES:
            fov_x, spread = _degrees(upright.focal, sigma, width)
            detail = f"{fov_x:.0f}° ± {max(spread, 1):.0f}°, from vanishing points"
            return Lens(fov_x, Finding("vanishing_points", False, detail))  # as walls may not be square
        detail = f"{self.guess:.0f}°, a usual lens, as the footage does not show its own; --fov sets it"
        return Lens(self.guess, Finding("default", False, detail))


def _degrees(focal: float, sigma: float, width: int) -> tuple[float, float]:
    """A field of view and its standard deviation."""
    fov_x = fov_from_focal(focal, width)
    return fov_x, math.degrees(sigma * math.sin(math.radians(fov_x)))
