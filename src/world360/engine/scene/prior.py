"""The layout prior, as a stage that reports what it assumed."""

from world360.native.arrays import Floats, Image
from world360.recon.depth.layout import read_layout
from world360.report import Finding, Report


def layout_depth(panorama: Image, camera_height: float, report: Report) -> Floats:
    layout = read_layout(panorama, camera_height)
    top = "a ceiling" if layout.indoors else "a far sky"
    report.findings["depth"] = Finding("layout_prior", False, f"flat ground, upright surroundings and {top}")
    return layout.depth
