"""preview.jpg: the input, the panorama, four views from inside it, and the splats."""

from collections.abc import Sequence

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont, ImageOps

from world360 import native
from world360.native.arrays import Image, Mask
from world360.native.camera import Camera, rotation_from_angles

_TILE, _GAP, _PAPER = (400, 300), 8, (18, 18, 22)
_FOV = 90.0
_HEADINGS = {"Front": 0, "Right": 90, "Back": 180, "Left": 270}
_STEP = 0.3  # metres aside, where the camera itself did not move


def contact_sheet(
    source: Image | None, panorama: Image, observed: Mask, splats: "native.Splats | None", path: Sequence[Camera]
) -> Image:
    rows = 3 if splats is None else 4
    sheet = Pillow.new("RGB", (_GAP + 4 * (_TILE[0] + _GAP), _GAP + rows * (_TILE[1] + _GAP)), _PAPER)
    small = native.resize_erp(panorama, (_TILE[0], _TILE[0] // 2))
    seen = native.resize_erp(observed.astype(np.float32), (_TILE[0], _TILE[0] // 2))[..., None]
    _place(sheet, 0, 0, "Input", source if source is not None else np.full_like(small, _PAPER))
    _place(sheet, 0, 1, "Seen by the camera", (small * (0.2 + 0.8 * seen)).astype(np.uint8))
    _place(sheet, 1, 0, "Panorama", panorama, span=(3, 2))
    for column, (name, yaw) in enumerate(_HEADINGS.items()):
        _place(sheet, column, 2, name, native.erp_to_perspective(panorama, rotation_from_angles(yaw), _FOV, _TILE))
    if splats is not None:
        for column, (name, camera) in enumerate(_fly_through(path)):
            _place(sheet, column, 3, f"Splats, {name}", native.render_splats(splats, camera))
    return np.asarray(sheet)


def _fly_through(path: Sequence[Camera]) -> list[tuple[str, Camera]]:
    """Four stops along the path, each turned further round and a step to the side."""
    stops = []
    for share, (name, yaw) in zip(np.linspace(0, 1, len(_HEADINGS)), _HEADINGS.items(), strict=True):
        position = path[round(share * (len(path) - 1))].position + _STEP * rotation_from_angles(yaw)[:, 0]
        stops.append((f"{name.lower()}, a step aside", Camera(*_TILE, _FOV, rotation_from_angles(yaw, -10), position)))
    return stops


def _place(
    sheet: Pillow.Image, column: int, row: int, title: str, image: Image, span: tuple[int, int] = (1, 1)
) -> None:
    left, top = (_GAP + index * (side + _GAP) for index, side in zip((column, row), _TILE, strict=True))
    width, height = (count * (side + _GAP) - _GAP for count, side in zip(span, _TILE, strict=True))
    sheet.paste(ImageOps.pad(Pillow.fromarray(image), (width, height), color=_PAPER), (left, top))
    font = ImageFont.load_default(15)
    ImageDraw.Draw(sheet).text((left + 8, top + 6), title, "white", font, stroke_width=2, stroke_fill=_PAPER)
