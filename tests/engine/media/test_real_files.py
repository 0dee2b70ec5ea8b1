from itertools import islice

import numpy as np
import PIL.Image
import pytest

from tests import scenes
from tests.engine.media.clips import error
from world360.engine.media import open_source, read_picture


@pytest.mark.parametrize(
    ("name", "size", "count", "last_time", "others"),
    [
        ("formats/iphone_hlg_hevc10_rot90.mp4", (1080, 1920), 9, 0.267, {}),
        ("formats/vp9_10bit.webm", (426, 240), 72, 2.961, {}),
        ("formats/variable_rate_cinepak.avi", (320, 240), 68, 29.533, {"fps": 2.27, "notes": []}),
        ("formats/animated_car_park.gif", (480, 270), 41, 3.33, {}),
        ("formats/exif_orientation6_telephoto.jpg", (1536, 2048), 1, 0, {"exif_fov_x": 4.65}),
        ("formats/exif_focal24_london.jpg", (1020, 768), 1, 0, {"exif_fov_x": 71.5}),
        ("formats/iphone_tiled.heic", (4032, 3024), 1, 0, {"is_photo": True}),
        ("formats/gpano_castle.jpg", (2000, 1000), 1, 0, {"is_panorama": True}),
        ("spherical/tunnel_moving_16x9.webm", (2160, 1080), 189, 7.52, {"is_panorama": True}),
        (
            "spherical/forest_stereo_tb_tagged.mp4",
            (1920, 960),
            300,
            9.98,
            {"is_panorama": True, "stereo": "top-bottom"},
        ),
    ],
)
def test_real_captures(shared, name, size, count, last_time, others):
    source = open_source(shared / "data" / name)
    times = [frame.time for frame in source.frames()]
    assert (source.size, len(times)) == (size, count)
    assert times[-1] == pytest.approx(last_time, abs=0.005)
    for attribute, value in ({"is_panorama": False} | others).items():
        assert getattr(source, attribute) == (pytest.approx(value, rel=0.01) if isinstance(value, float) else value)


def test_pq_looks_like_another_tone_mapping_of_it(shared):
    names = "formats/hdr10_pq_av1_portrait.mp4", "clips/pan_portrait_rooftops.mp4"
    pairs = zip(*(islice(open_source(shared / "data" / name).frames(), 0, None, 40) for name in names), strict=True)
    for ours, other in ((a.scaled((270, 480)), b.scaled((270, 480))) for a, b in pairs):
        assert scenes.psnr(ours, other) > 25  # the other has less contrast
        assert ours.mean(axis=(0, 1)) == pytest.approx(other.mean(axis=(0, 1)), abs=6)


def test_display_p3_gains_saturation(shared):
    path = shared / "data/formats/iphone_tiled.heic"
    converted = read_picture(path)[::8, ::8]
    with PIL.Image.open(path) as picture:
        stored = np.asarray(picture)[::8, ::8]
    assert error(converted, stored) < 5
    assert np.ptp(converted, axis=2).mean() > 1.1 * np.ptp(stored, axis=2).mean()


def test_untagged_panoramas_are_told_from_views_of_them(shared):
    spheres = [read_picture(path) for path in sorted(shared.glob("data/panoramas-small/*.jpg"))]
    assert sum(open_source(sphere).is_panorama for sphere in spheres) >= len(spheres) - 1
    assert not any(open_source(scenes.pan(sphere, 1, (256, 128), 80)[0]).is_panorama for sphere in spheres)
