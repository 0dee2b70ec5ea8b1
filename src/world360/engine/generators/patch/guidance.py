"""How a model's coarse layout of the sphere, if there is one, steers what is copied and how it is lit."""

import numpy as np

from world360.engine.generators.patch.grid import blur, ramp
from world360.engine.generators.patch.scene import DOWN, UP, Scene, to_colours
from world360.native.arrays import Floats
from world360.native.patch_render import Plan

_LIGHT = 0.25  # what a difference in light counts for, beside one in hue
_DOUBT = {UP: (0.3, 0.105), DOWN: (1.0, 0.19)}  # what a misfit counts for beside unevenness, and the most of both
_EVEN = 0.04  # a ceiling as even as this looks well in any colour

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LIFT, _DIM = 0.8, 0.3  # how far to follow a lighter layout, and a darker one, which soon looks murky
_MOST = 1.2  # change, in logits
_EASING = 20.0  # degrees past the seen band, over which the change sets in
_MARGIN = 24.0  # levels beyond black and white, where the tone curve is pinned
_RANGE = 255 + 2 * _MARGIN


def cap_tone(scene: Scene, side: int) -> Floats | None:  # -> [3]
    """The tone that is expected well above or below the horizon."""
    if scene.layout is None:
        return None
    return scene.layout[np.abs(side * scene.latitudes[:, 0] - 55) < 20].mean(axis=(0, 1))


def rules_out(scene: Scene, side: int, tones: Floats, spread: float) -> bool:  # [N, 3]
    """Whether a would-be ceiling or floor is so unexpected and uneven that it must be a curtain, a sofa or a desk."""
    if (expected := cap_tone(scene, side)) is None or (side == UP and spread < _EVEN):
        return False
    difference, (weight, limit) = tones.mean(axis=0) - expected, _DOUBT[side]
    return bool(spread + weight * np.linalg.norm(difference - (1 - _LIGHT) * difference.mean()) > limit)


def relit(scene: Scene, plan: Plan) -> Plan:
    """Move the light above and below the seen band towards the layout's. Lamps stay bright, and shadows dark.

    It is one change for each row, or the known part would wear a halo. The layout's hue, a mean, would look muddy.
    """
    if scene.layout is None:
        return plan
    logits = _logits(plan.colours.clip(0, 255))
    wanted = blur((_logits(to_colours(scene.layout)) - logits).mean(axis=1, keepdims=True) @ _LUMA, 6)
    change = _MOST * np.tanh(wanted * np.where(wanted > 0, _LIFT, _DIM) / _MOST)
    past = np.maximum(scene.latitudes - scene.top, scene.bottom - scene.latitudes)
    change = (change * ramp(np.minimum(past, 2 * scene.gaps), -3, _EASING) * ramp(scene.gaps, 0, 6))[..., None]
    return plan._replace(colours=_RANGE / (1 + np.exp(-logits - change, dtype=np.float32)) - np.float32(_MARGIN))


def _logits(levels: Floats) -> Floats:
    lifted = levels + np.float32(_MARGIN)
    return np.log(lifted / (_RANGE - lifted))
