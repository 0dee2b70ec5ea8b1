"""Making and reading COLMAP models, in which a panorama is a rig of six pinholes. Import this only in the worker."""

from pathlib import Path

import numpy as np  # before pycolmap, whose zlib would otherwise replace Python's
import pycolmap

from world360.native.arrays import Floats, Image, Ints
from world360.native.camera import Camera, fov_from_focal
from world360.recon.rig.structure import Structure, faces_of

_MOST_POINTS = 500  # that are read for each image


class Rig:
    """The pinholes that stand for one camera."""

    def __init__(self, camera: Camera, rig_id: int = 1) -> None:
        self.id = rig_id
        faces = faces_of(Camera(*camera.size, camera.fov_x))
        self.names, self._face = list(faces), next(iter(faces.values()))
        self._rotations = np.array([face.rotation for face in faces.values()])  # [F, 3, 3] rig_from_face
        self.faces_from_rig = [_rigid(rotation, np.zeros(3)) for rotation in self._rotations]
        (width, height), focal = self._face.size, self._face.focal
        self.lenses = [
            pycolmap.Camera(
                camera_id=6 * (rig_id - 1) + face + 1,
                model="PINHOLE",
                width=width,
                height=height,
                params=[focal, focal, width / 2, height / 2],
            )
            for face in range(len(faces))
        ]

    def project(self, rays: Floats) -> tuple[Ints, Floats]:
        """The face [N] that each ray crosses, and the pixel [N, 2]."""
        faces = (rays @ self._rotations[:, :, 2].T).argmax(axis=1)
        return faces, self._face.pixels(np.einsum("ni,nij->nj", rays, self._rotations[faces]))

    def add_to(self, model: pycolmap.Reconstruction) -> None:
        rig = pycolmap.Rig(rig_id=self.id)
        for lens in self.lenses:
            model.add_camera(lens)
        rig.add_ref_sensor(self.lenses[0].sensor_id)
        for lens, face_from_rig in zip(self.lenses[1:], self.faces_from_rig[1:], strict=True):
            rig.add_sensor(lens.sensor_id, face_from_rig)
        model.add_rig(rig)


def _rigid(rotation: Floats, position: Floats) -> pycolmap.Rigid3d:
    return pycolmap.Rigid3d(pycolmap.Rotation3d(rotation.T), -rotation.T @ position)


def pose_of(camera: Camera) -> pycolmap.Rigid3d:
    return _rigid(camera.rotation, camera.position)


def with_pose(camera: Camera, rig_from_world: pycolmap.Rigid3d) -> Camera:
    world_from_rig = rig_from_world.inverse().matrix()
    return Camera(*camera.size, camera.fov_x, world_from_rig[:, :3], world_from_rig[:, 3])


def build_model(structure: Structure, colours: Image | None = None) -> pycolmap.Reconstruction:
    """Frame and point ids are the structure's indices plus one. `colours` is [P, 3]."""
    model, observations = pycolmap.Reconstruction(), structure.observations
    rigs: dict[tuple[int, int, float], Rig] = {}
    elements = np.empty((len(observations), 2), int)  # the image and keypoint of each observation
    for index, camera in enumerate(structure.cameras):
        if (kind := (*camera.size, camera.fov_x)) not in rigs:
            rigs[kind] = Rig(camera, len(rigs) + 1)
            rigs[kind].add_to(model)
        rig, rows = rigs[kind], np.flatnonzero(observations.cameras == index)
        faces, pixels = rig.project(observations.rays[rows])
        frame, images = pycolmap.Frame(frame_id=index + 1, rig_id=rig.id, rig_from_world=pose_of(camera)), []
        for face, (name, lens) in enumerate(zip(rig.names, rig.lenses, strict=True)):
            here, image_id = rows[faces == face], model.num_images() + face + 1
            images.append(pycolmap.Image(f"{index:04}_{name}.jpg", pixels[faces == face], lens.camera_id, image_id))
            images[-1].frame_id = frame.frame_id
            frame.add_data_id(images[-1].data_id)
            elements[here, 0], elements[here, 1] = image_id, range(len(here))
        model.add_frame(frame)
        for image in images:
            model.add_image(image)

    order = np.argsort(observations.points, kind="stable")
    points, starts = np.unique(observations.points[order], return_index=True)
    for point, pairs in zip(points.tolist(), np.split(elements[order], starts[1:]), strict=False):
        entry = pycolmap.Point3D()
        entry.xyz = structure.points[point]
        entry.track = pycolmap.Track([pycolmap.TrackElement(*pair) for pair in pairs.tolist()])
        if colours is not None:
            entry.color = colours[point]
        model.add_point3D_with_id(point + 1, entry)
    return model


def save_model(folder: Path, structure: Structure, colours: Image) -> None:
    model = build_model(structure, colours)
    model.update_point_3d_errors()
    model.write_binary(folder)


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
