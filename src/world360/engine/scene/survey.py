"""Depth for a panorama that was seen from one place only."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from world360.engine.frames import Frame
from world360.engine.settings import Settings
from world360.errors import first_line
from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera
from world360.recon.colmap.folder import write_colmap
from world360.recon.colmap.worker import ColmapError
from world360.recon.depth import mono
from world360.recon.depth.layout import read_layout
from world360.recon.rig.structure import Structure
from world360.recon.viewpoint import CAMERA_HEIGHT, Viewpoint
from world360.report import Finding, Report

logger = logging.getLogger(__name__)

_INVENTED_WEIGHT = 0.3


def single_viewpoint(
    panorama: Image, observed: Mask, settings: Settings, report: Report, download: bool = False
) -> list[Viewpoint]:
    """A level panorama at the origin, with depth from the monocular model if it is at hand, else the layout prior."""
    height = settings.camera_height or CAMERA_HEIGHT
    if (depth := _model_depth(panorama, report, download)) is not None:
        depth *= height / mono.drop_to_ground([depth])
        report.findings["depth"] = Finding("monocular", False, f"guessed from one viewpoint by {mono.MODEL}")
    else:
        depth = layout_depth(panorama, height, report)
    report.findings["scale"] = scale_finding(settings)
    return [Viewpoint(Camera(*panorama.shape[1::-1]), panorama, depth, weight_of(observed))]


def survey_still(
    still: Frame, folder: Path, report: Report, settings: Settings, download: bool = False
) -> list[Viewpoint]:
    """The single viewpoint of a frame, whose COLMAP model is written into `folder`."""
    (view,) = single_viewpoint(still.image, still.observed, settings, report, download)
    view = replace(view, camera=replace(view.camera, position=still.camera.position))
    add_colmap(folder, [view], report)
    return [view]


def layout_depth(panorama: Image, camera_height: float, report: Report) -> Floats:
    layout = read_layout(panorama, camera_height)
    top = "a ceiling" if layout.indoors else "a far sky"
    report.findings["depth"] = Finding("layout_prior", False, f"flat ground, upright surroundings and {top}")
    return layout.depth


def add_colmap(folder: Path, viewpoints: list[Viewpoint], report: Report, structure: Structure | None = None) -> None:
    try:
        write_colmap(folder / "colmap", viewpoints, structure)
    except ColmapError as error:
        shutil.rmtree(folder / "colmap")
        warn(report, f"colmap/ was not written: {error}")


def warn(report: Report, note: str) -> None:
    report.note(note)
    logger.warning("%s", note)


def scale_finding(settings: Settings) -> Finding:
    told = "as told" if settings.camera_height else "set it with --camera-height"
    detail = f"estimated metres, for a camera {settings.camera_height or CAMERA_HEIGHT:g} m above the ground ({told})"
    return Finding("camera_height", False, detail)


def weight_of(observed: Mask) -> Floats:  # -> [256, 512]
    real = cv2.resize(255 * observed.astype(np.uint8), (512, 256), interpolation=cv2.INTER_AREA) > 127
    return np.where(real, np.float32(1), np.float32(_INVENTED_WEIGHT))


def _model_depth(panorama: Image, report: Report, download: bool) -> Floats | None:
    folder = mono.cached_model()
    if folder is None and not download:
        return None
    try:
        if folder is None:
            logger.info("Downloading the depth model %s (about 100 MB), since there is no parallax", mono.MODEL)
            folder = mono.download_model()
        return mono.fused_depth(panorama, mono.load_predictor(folder))
    except Exception as error:  # the hub, safetensors and torch share no base class, and the prior always works
        cause = first_line(error)
        warn(report, f"The depth model {mono.MODEL} could not be {'used' if folder else 'downloaded'}: {cause}")
        return None
