"""`--surroundings`: the user's own panorama, in place of the first invention."""

from pathlib import Path

from world360.engine.media import read_picture
from world360.engine.settings import Settings
from world360.errors import InputError
from world360.native.arrays import Image
from world360.native.remap import resize_erp
from world360.report import Finding, Report


def read_surroundings(settings: Settings, report: Report) -> Image | None:
    if settings.surroundings is None:
        return None
    path = Path(settings.surroundings)
    image = read_picture(path)
    height, width = image.shape[:2]
    if abs(width / height - 2) > 0.02:
        raise InputError(
            f"{path}: is {width}×{height}, and surroundings must be a whole panorama, twice as wide as high"
        )
    report.findings["start"] = Finding("option", False, f"the unseen surroundings start from {path.name}")
    return resize_erp(image, settings.size)
