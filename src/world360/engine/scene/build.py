"""Viewpoints in; splats.ply, splats.spz and mesh.glb out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from world360.engine.settings import Settings
from world360.files import replacing
from world360.native.splats import Splats
from world360.recon.layout import read_layout
from world360.recon.mesh import fuse_mesh
from world360.recon.surface import Surface
from world360.recon.surface_seeds import backdrop, seed_splats
from world360.recon.train import Plan, train
from world360.recon.train_numba import NumbaStepper
from world360.recon.viewpoint import Viewpoint
from world360.report import Finding, Progress, Report

CAMERA_HEIGHT = 1.6  # metres, unless told


def write_scene(
    folder: Path,
    viewpoints: Sequence[Viewpoint],
    settings: Settings,
    report: Report,
    progress: Progress,
    on_splats: Callable[[Splats], None] | None = None,
) -> Splats:
    """Build the 3D world in `folder`, calling `on_splats` as the splats improve."""
    if len(viewpoints) == 1 and viewpoints[0].depth is None:
        height = settings.camera_height or CAMERA_HEIGHT
        layout = read_layout(viewpoints[0].image, height)
        viewpoints = [replace(viewpoints[0], depth=layout.depth)]
        above = "a ceiling" if layout.indoors else "far sky"
        report.findings["depth"] = Finding("layout_prior", False, f"flat ground, upright surroundings and {above}")
        report.findings["scale"] = Finding("camera_height", False, f"the camera is taken to be {height:g} m up")
    surfaces = [Surface(v) for v in viewpoints if v.depth is not None and v.camera.is_panoramic]
    shell = backdrop(surfaces[len(surfaces) // 2], at_sky=len(viewpoints) > 1)
    plan = Plan(6, 1, (settings.max_splats or 300_000) - len(shell), rates=(0.1, 0.06, 0.02, 0.3, 0.15, 0), decay=0.2)
    for done, improved in enumerate(train(seed_splats(surfaces, plan.budget), viewpoints, plan, NumbaStepper()), 1):
        progress("splats", done, plan.rounds)
        splats = improved
    splats = Splats.concatenate([shell, splats])
    if on_splats:
        on_splats(splats)
    splats.save(folder / "splats.ply")
    splats.save(folder / "splats.spz")
    with replacing(folder / "mesh.glb") as partial:
        fuse_mesh(surfaces).export(partial)
    return splats
