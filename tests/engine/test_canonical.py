from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.engine.media.clips import beeps_in, write_clip
from tests.rooms import make_room
from tests.scenes import panorama, psnr
from world360 import engine, native
from world360.engine.canonical import canonical_rotations
from world360.engine.canonical_layout import as_sphere
from world360.engine.cli import main
from world360.engine.locating import find_camera
from world360.engine.media import open_source, read_picture, save_picture
from world360.errors import InputError, OutputError


def shaken(count, scene):
    """Frames of a tilted, shaking camera, and its rotations."""
    angles = np.array([0, 11, -7]) + np.random.default_rng(0).normal(0, 1.5, (count, 3))
    rotations = np.array([native.rotation_from_angles(*each) for each in angles])
    return [native.rotate_erp(scene, rotation) for rotation in rotations], rotations


@cache
def room():
    return make_room(2).render(native.Camera(1024, 512))[0]


@pytest.mark.parametrize(("scene", "most_tilt", "is_measured"), [(room, 1, True), (panorama, 2.5, False)])
def test_rotations_remove_shake_and_tilt_or_say_that_they_may_not(scene, most_tilt, is_measured, caplog):
    frames, truth = shaken(8, scene())
    left = Rotation.from_matrix(truth @ canonical_rotations(open_source(np.array(frames))))
    assert np.degrees((left * left.mean().inv()).magnitude().max()) < 0.2
    assert np.degrees(np.arccos(left.mean().as_matrix()[1, 1])) < most_tilt
    assert ("may not be level" not in caplog.text) == is_measured


@pytest.mark.parametrize("scene", [panorama(), np.full((128, 256, 3), 90, np.uint8)])
def test_a_level_or_blank_panorama_is_left_alone(scene):
    np.testing.assert_allclose(canonical_rotations(open_source(scene)), [np.eye(3)], atol=1e-6)


def test_an_untagged_squeezed_stereo_video_comes_out_steady_with_its_sound(tmp_path, capsys):
    eyes = [native.resize_erp(frame, (1024, 288)) for frame in shaken(8, panorama())[0]]
    clip = tmp_path / "in.mp4"
    write_clip(clip, [np.vstack([eye, np.roll(eye, 2, 1)]) for eye in eyes], sound=("aac", [0.1]))
    assert not main(["canonicalize", str(clip), "-o", str(tmp_path / "out.mp4"), "--width", "256"])
    assert "first eye" in capsys.readouterr().out
    result = open_source(tmp_path / "out.mp4")
    frames = [frame.image for frame in result.frames()]
    assert result.is_panorama and result.size == (256, 128) and len(frames) == 8
    assert min(psnr(frames[0], frame) for frame in frames) > 33
    np.testing.assert_allclose(beeps_in(tmp_path / "out.mp4"), [0.1], atol=0.01)


def test_a_photo_is_levelled_and_replaces_a_file_only_if_told(tmp_path):
    photo, output = tmp_path / "in.png", tmp_path / "out.png"
    save_picture(photo, native.rotate_erp(room(), native.rotation_from_angles(0, 12, 6)), panoramic=True)
    output.write_text("mine")
    for name, overwrite, cause in [
        (output, False, "--overwrite"),
        (photo, True, "replace this input"),
        (tmp_path / "out.mp4", False, "must end in"),
        (tmp_path / "nowhere" / "out.jpg", False, "no folder"),
        (tmp_path, True, "is a folder"),
    ]:
        with pytest.raises(OutputError, match=cause):
            engine.canonicalize(photo, name, overwrite=overwrite)
    assert output.read_text() == "mine"
    assert engine.canonicalize(photo, output, overwrite=True).findings["gravity"].measured
    ahead = native.erp_to_perspective(room(), np.eye(3), 90, (128, 128))
    assert np.abs(native.angles_from_rotation(find_camera(ahead, read_picture(output), 90).rotation)).max() < 1


@pytest.mark.parametrize(("layout", "eyes"), [("mono", (1, 1)), ("top-bottom", (1, 2)), ("side-by-side", (2, 1))])
@pytest.mark.parametrize("is_said", [False, True])
def test_any_storage_gives_the_first_eye(layout, eyes, is_said):
    eye = native.resize_erp(panorama(), (640 // eyes[0], 360 // eyes[1]))
    source = as_sphere(open_source(np.tile(eye, (eyes[1], eyes[0], 1))), layout if is_said else None)
    assert source.stereo == layout and source.size[0] == 2 * source.size[1]
    assert psnr(next(source.frames()).scaled((128, 64)), native.resize_erp(panorama(), (128, 64))) > 35


def test_an_ordinary_picture_is_refused():
    with pytest.raises(InputError, match="does not look like a 360° panorama"):
        as_sphere(open_source(native.erp_to_perspective(panorama(), np.eye(3), 70, (320, 180))))
