"""Reads the cameras of a COLMAP model. It loads pycolmap, so call it through `call_in_worker`."""

import numpy as np  # before pycolmap, whose zlib would otherwise replace Python's
import pycolmap

from world360.native.arrays import Floats
from world360.native.camera import Camera, fov_from_focal

_MOST_POINTS = 500  # for each image


def read_cameras(folder: str) -> dict[str, tuple[Camera, Floats, float]]:
    """By image name: the nearest central pinhole, points that it sees, and its worst misfit as a share of the width."""
    model, found = pycolmap.Reconstruction(folder), {}
    for image in (model.images[number] for number in model.reg_image_ids()):
        lens, pose = image.camera, image.cam_from_world().inverse()
        size, focal = np.array([lens.width, lens.height]), lens.mean_focal_length()
        fov_x = fov_from_focal(focal, lens.width)
        camera = Camera(lens.width, lens.height, fov_x, pose.rotation.matrix().copy(), pose.translation.copy())
        ids = [point.point3D_id for point in image.points2D if point.has_point3D()]
        points = np.array([model.points3D[i].xyz for i in ids[:: len(ids) // _MOST_POINTS + 1]]).reshape(-1, 3)
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * size
        shown = lens.img_from_cam(np.column_stack([corners - size / 2, np.full(4, focal)]))
        found[image.name] = camera, points, float(np.linalg.norm(shown - corners, axis=1).max() / lens.width)
    return found
