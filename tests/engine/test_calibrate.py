import json

import cv2
import numpy as np
import pytest

from tests import rooms, scenes
from world360 import native
from world360.engine.cli import main
from world360.engine.media import save_picture


def calibrate(image, folder, capsys, *options):
    save_picture(folder / "photo.png", image)
    assert main(["calibrate", str(folder / "photo.png"), "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("fov_x", "yaw", "pitch", "roll"), [(85, 35, -12, 4), (55, -40, 10, -3)])
def test_a_room_shows_its_lens_and_tilt(tmp_path, capsys, fov_x, yaw, pitch, roll):
    image, _ = rooms.make_room(1).render(native.Camera(480, 360, fov_x, native.rotation_from_angles(yaw, pitch, roll)))
    found = calibrate(image, tmp_path, capsys)
    assert np.less(np.abs([found["fov_x"] - fov_x, found["pitch"] - pitch, found["roll"] - roll]), (4, 2, 0.7)).all()
    assert (found["lens"]["source"], found["gravity"]["source"]) == ("vanishing_points", "lines")
    assert not found["gravity"]["measured"]  # as the lens is only estimated


def test_open_country_is_levelled_by_its_horizon_and_claims_no_lens(tmp_path, capsys):
    blotches = cv2.GaussianBlur(np.random.default_rng(0).normal(1, 0.7, (256, 1024)), None, 1.2)[..., None]
    panorama = np.vstack([np.full((256, 1024, 3), (140, 180, 235)), blotches * (70, 100, 40)]).astype(np.uint8)
    image = native.erp_to_perspective(panorama, native.rotation_from_angles(0, -10, 3), 65, (480, 360))
    found = calibrate(image, tmp_path, capsys)
    assert (found["pitch"], found["roll"]) == pytest.approx((-10, 3), abs=2.5)
    assert (found["lens"]["source"], found["gravity"]["source"]) == ("default", "horizon")
    assert calibrate(image, tmp_path, capsys, "--fov", "50")["fov_x"] == 50


def test_exif_gives_the_lens(shared, capsys):
    assert main(["calibrate", str(shared / "data/formats/exif_focal24_london.jpg")]) == 0
    assert "EXIF" in capsys.readouterr().out


def test_a_panorama_is_refused(tmp_path, capsys):
    save_picture(tmp_path / "sphere.jpg", scenes.panorama(), panoramic=True)
    assert main(["calibrate", str(tmp_path / "sphere.jpg")]) == 2
    assert "sphere.jpg: is a 360° panorama" in capsys.readouterr().err
