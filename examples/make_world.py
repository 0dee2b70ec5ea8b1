"""Make a world from Python, and look round it:  python examples/make_world.py VIDEO FOLDER"""

import sys

import numpy as np
from PIL import Image

from world360 import engine, native

video, folder = sys.argv[1:]
world = engine.generate_world(video, folder, width=1024, progress=lambda stage, done, total: print(stage, done))
print(f"{len(world.cameras)} frames through a {world.cameras[0].fov_x:.0f}° lens, and {len(world.splats)} splats")

behind = native.rotation_from_angles(yaw=180)
Image.fromarray(native.erp_to_perspective(world.skybox, behind, 90, (640, 480))).save(world.folder / "behind.jpg")
stepped_aside = native.Camera(640, 480, 90, behind, position=np.array([0.3, 0, 0]))
Image.fromarray(native.render_splats(world.splats, stepped_aside)).save(world.folder / "aside.jpg")
