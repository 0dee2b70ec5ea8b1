"""What `export` writes for each engine or headset."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    placing: str  # how the files go into a scene
    splat_files: tuple[str, ...] = ("splats.ply", "splats.spz")  # with none, only pictures are written
    sky_yaw: float = 0.0  # degrees to the right of the world's front at which the engine shows a panorama's centre
    most_splats: int | None = None  # with a limit, colours are plain too
    most_overdraw: float = math.inf


_Y_UP = "splats.spz and collider.glb are y-up and need no transform; splats.ply needs half a turn about x."

TARGETS = {
    "gltf": Target(f"{_Y_UP} The centre of skybox.png looks along -z."),
    "skybox": Target("The cube faces are seen from inside; up and down border on front.", splat_files=()),
    "web": Target(f"{_Y_UP} skybox.png is turned for a three.js scene.background.", sky_yaw=90),
    "quest": Target(
        f"{_Y_UP} skybox.png is turned for a three.js scene.background; in Unity, rotate it by 180°.",
        sky_yaw=90,
        most_splats=300_000,
        most_overdraw=20,
    ),
    "godot": Target(f"{_Y_UP} skybox.png is turned for a PanoramaSkyMaterial.", sky_yaw=180),
    "unity": Target(
        "Import collider.glb as it is. Give splats.ply the scale (-1, -1, -1), or splats.spz (-1, 1, 1). "
        "skybox.png is turned for the Skybox/Panoramic shader.",
        sky_yaw=-90,
    ),
    "blender": Target(
        "Import collider.glb as it is, and turn splats.ply by -90° about x. "
        "skybox.png is turned for an Environment Texture.",
        splat_files=("splats.ply",),
        sky_yaw=90,
    ),
    "unreal": Target(
        "Import collider.glb as it is. Splat plug-ins differ in their axes: turn splats.ply and the sky to match it.",
        splat_files=("splats.ply",),
    ),
}
