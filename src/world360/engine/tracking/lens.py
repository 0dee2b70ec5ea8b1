"""Which field of view to believe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from world360.engine.tracking.leg import USABLE_LENS, Leg
from world360.engine.tracking.levelling import upright_of
from world360.native.arrays import Size
from world360.native.camera import focal_from_fov, fov_from_focal
from world360.report import Finding, Report

DEFAULT_FOV = 65.0  # degrees along the picture's longer side: a phone's main camera
_DEFAULT_SIGMA = 0.3  # of log focal, over the lenses that people use
_SURE_TRACKING = 0.012
_SURE_LINES = 0.08
_USABLE_LINES = 0.18


@dataclass(frozen=True)
class Lens:
    fov_x: float
    finding: Finding


@dataclass(frozen=True)
class LensHints:
    """What is known before any picture is seen."""

    size: Size
    given: float | None
    exif: float | None

    @property
    def guess(self) -> float:
        return self.given or self.exif or fov_from_focal(focal_from_fov(DEFAULT_FOV, max(self.size)), self.size[0])

    def choose(self, legs: Sequence[Leg], report: Report) -> Lens:
        """The lens of a shot, from its measured legs."""
        best = min(legs, key=lambda leg: leg.focal_sigma)
        fov_x, spread = _degrees(best.focal, best.focal_sigma, best.size[0])
        sure = best.focal_sigma < _SURE_TRACKING
        if self.given:
            if sure and abs(fov_x - self.given) > max(1.5, 4 * spread):
                report.note(f"The field of view was given as {self.given:g}°, but the footage measures {fov_x:.1f}°.")
            return Lens(self.given, Finding("option", False, f"{self.given:g}°, as given"))
        if sure or (best.focal_sigma < USABLE_LENS and not self.exif):
            detail = f"{fov_x:.1f}° ± {max(spread, 0.1):.1f}°, from {len(best.stations)} keyframes"
            return Lens(fov_x, Finding("tracking", sure, detail))
        if self.exif:
            return Lens(self.exif, Finding("exif", False, f"{self.exif:.1f}°, from the picture's EXIF tags"))
        upright = upright_of(legs[0], _DEFAULT_SIGMA)
        if upright.focal_sigma < _USABLE_LINES and upright.support > 0:
            fov_x, spread = _degrees(upright.focal, upright.focal_sigma, best.size[0])
            detail = f"{fov_x:.0f}° ± {max(spread, 1):.0f}°, from vanishing points"
            return Lens(fov_x, Finding("vanishing_points", upright.focal_sigma < _SURE_LINES, detail))
        detail = f"{self.guess:.0f}°, a usual lens, as the footage does not show its own; --fov sets it"
        return Lens(self.guess, Finding("default", False, detail))


def _degrees(focal: float, sigma: float, width: int) -> tuple[float, float]:
    """A field of view and its standard deviation."""
    fov_x = fov_from_focal(focal, width)
    return fov_x, math.degrees(sigma * math.sin(math.radians(fov_x)))
