"""How a model's coarse layout of the sphere, if there is one, steers what is copied and how it is lit."""

import cv2
import numpy as np

from world360.engine.generators.patch.grid import blur_within, ramp
from world360.engine.generators.patch.scene import DOWN, UP, Scene, to_colours
from world360.native.arrays import Floats
from world360.native.patch_render import Plan
from world360.native.remap import resize_erp

_LIGHT = 0.25  # what a difference in light counts for, beside one in hue
_DOUBT = {UP: (0.3, 0.105), DOWN: (1.0, 0.19)}  # what a misfit counts for beside unevenness, and the most of both

_CELLS, _BREADTH = (48, 60), 2  # light is changed over 15° across and 6° down; anything finer is the exemplars'
_TINT = 0.6  # of the layout's hue
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TRUST = 0.7  # in the layout against the fill, whose errors are unlike its own
_MOST = 1.2  # change, in logits. More shows as a halo round the known part
_EASING = 25.0  # degrees from the known part, over which the change sets in
_MARGIN = 24.0  # levels beyond black and white, where the tone curve is pinned
_RANGE = 255 + 2 * _MARGIN


def cap_tone(scene: Scene, side: int) -> Floats | None:  # -> [3]
    """The tone that is expected well above or below the horizon."""
    if scene.layout is None:
        return None
    return scene.layout[np.abs(side * scene.latitudes[:, 0] - 55) < 20].mean(axis=(0, 1))


def rules_out(scene: Scene, side: int, tones: Floats, spread: float) -> bool:  # [N, 3]
    """Whether a would-be ceiling or floor is so unexpected and uneven that it must be a curtain, a sofa or a desk."""
    if (expected := cap_tone(scene, side)) is None:
        return False
    difference, (weight, limit) = tones.mean(axis=0) - expected, _DOUBT[side]
    return bool(spread + weight * np.linalg.norm(difference - (1 - _LIGHT) * difference.mean()) > limit)


def relit(scene: Scene, plan: Plan, has_sky: bool) -> Plan:
    """Move the broad light and colour towards the layout's, along a curve that keeps lamps bright and shadows dark.

    The layout is a mean over what might be there, and would stain a sky: that keeps its hue, and if blue, its light.
    """
    if scene.layout is None:
        return plan
    colours = plan.colours.clip(0, 255)
    wanted = _logits(_shrunk(to_colours(scene.layout))) - _logits(_shrunk(colours))
    unseen = _shrunk(scene.fixed.astype(np.float32)) == 0
    wanted = resize_erp(blur_within(wanted, unseen, _BREADTH), scene.shape[::-1])
    light, sky = (wanted @ _LUMA)[..., None], has_sky * ramp(scene.latitudes, 5, 25)[..., None]
    blue = sky * ramp(colours[..., 2:] - colours[..., :1], 0, 30)
    change = light + _TINT * (1 - sky) * (wanted - light) - blue * np.minimum(light, 0)
    change = _MOST * np.tanh(_TRUST * change / _MOST) * ramp(scene.gaps, 0, _EASING)[..., None]
    return plan._replace(colours=_RANGE / (1 + np.exp(-_logits(colours) - change)) - np.float32(_MARGIN))


def _shrunk(image: Floats) -> Floats:
    return cv2.resize(image, _CELLS, interpolation=cv2.INTER_AREA)


def _logits(levels: Floats) -> Floats:
    lifted = levels + np.float32(_MARGIN)
    return np.log(lifted / (_RANGE - lifted))
