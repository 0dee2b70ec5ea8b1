import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.references import V360, angles, catmull_rom, painted, painted_image
from tests.scenes import panorama, psnr
from world360 import native
from world360.errors import InputError
from world360.native import Camera, Region, parallel, rotation_from_angles
from world360.native.remap import limited_size
from world360.native.trig import erp_position

kernel_position = numba.njit(erp_position.py_func, fastmath=erp_position.targetoptions["fastmath"])

SPHERE = Camera(256, 128)
ERP = painted_image(SPHERE)
NOISE = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
TURN = rotation_from_angles(170, 65, 20)
LEVEL = np.eye(3)
KINDS = {
    "rgb": lambda image: image.round().astype(np.uint8),
    "grey": lambda image: image[..., 0].round().astype(np.uint8),
    "depth": lambda image: image[..., 0].astype(np.float32),
    "five channels": lambda image: image[..., [0, 1, 2, 0, 1]].astype(np.float32),
}
kinds = st.sampled_from(list(KINDS)).map(KINDS.get)


def error(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    return np.abs(a.astype(float) - b).max(initial=0)


@given(angles, st.floats(1e-6, 1e6))
def test_erp_position_is_within_a_hundredth_of_a_pixel_at_8k(triple, length):
    direction = np.float32(length * rotation_from_angles(*triple)[:, 2])
    exact = Camera(8192, 4096).pixels(direction.astype(float))
    across, down = np.abs((kernel_position(*direction, 8192, 4096) - exact + 4096) % 8192 - 4096)
    at_pole = not 0.01 < exact[1] < 4095.99  # where every column is the same place
    assert down < 0.01 and (across < 0.01 or at_pole)


@given(angles, st.floats(10, 120), kinds)
def test_a_view_shows_what_lies_along_its_rays(triple, fov_x, kind):
    camera = Camera(101, 67, fov_x, rotation_from_angles(*triple))
    view = native.erp_to_perspective(kind(painted(SPHERE.rays())), camera.rotation, fov_x, camera.size)
    assert error(view, kind(painted(camera.rays()))) <= 2


@given(angles, st.sampled_from([None, (600, 300), (201, 77)]), kinds)
def test_rotation_looks_up_source_from_target(triple, size, kind):
    target = Camera(*(size or SPHERE.size), rotation=rotation_from_angles(*triple))
    rotated = native.rotate_erp(kind(painted(SPHERE.rays())), target.rotation, size)
    assert error(rotated, kind(painted(target.rays()))) <= 2


@given(angles)
def test_colour_is_catmull_rom_even_at_the_seam_and_poles(triple):
    camera = Camera(60, 44, 70, rotation_from_angles(*triple))
    exact = catmull_rom(NOISE, Camera(64, 32).pixels(camera.rays())).clip(0, 255)
    difference = native.erp_to_perspective(NOISE, camera.rotation, 70, camera.size) - exact
    assert np.abs(difference).max() < 7  # positions are rounded to 1/64 pixel, and this is the harshest picture
    assert np.abs(difference).mean() < 1
    assert abs(difference.mean()) < 0.15


@pytest.mark.parametrize("columns", [0, 1, 32, -7])
def test_a_yaw_of_whole_pixels_loses_nothing(columns):
    for erp in (NOISE, NOISE[..., 0]):
        assert error(native.rotate_erp(erp, rotation_from_angles(columns * 360 / 64)), np.roll(erp, -columns, 1)) == 0


@pytest.mark.parametrize("triple", [(0, 0, 0), (40, 15, -10), (180, -20, 30), (-100, 85, 0)])
@pytest.mark.parametrize("lens", [(400, 300, 75), (1024, 512, 360)])
def test_ffmpeg_agrees(triple, lens):
    erp, camera, rotation = painted_image(Camera(1024, 512)), Camera(*lens), rotation_from_angles(*triple)
    frame = V360.planar(erp)
    theirs = V360(frame, camera, triple, "cubic")(frame).to_ndarray(format="rgb24")
    if camera.is_panoramic:
        ours = native.rotate_erp(erp, rotation)
    else:
        ours = native.erp_to_perspective(erp, rotation, camera.fov_x, camera.size)
    assert psnr(ours, theirs) > 42


@given(angles, st.floats(20, 110), st.sampled_from([(160, 90), (90, 160)]), kinds)
def test_a_picture_lands_along_its_rays_with_its_inset(triple, fov_x, size, kind):
    camera = Camera(*size, fov_x, rotation_from_angles(*triple))
    erp, inset = native.perspective_to_erp(kind(painted(camera.rays())), camera.rotation, fov_x, SPHERE.size)
    pixels = camera.pixels(SPHERE.rays())
    distance = np.minimum(pixels, size - pixels).min(axis=-1) / 45
    assert error(inset, np.nan_to_num(distance, nan=-1).clip(-1, 1).astype(np.float32)) < 1e-4
    inside = inset > 0.2
    assert error(erp[inside], kind(painted(SPHERE.rays()))[inside]) <= 3


@given(angles, st.sampled_from([(128, 64), (256, 128), (300, 150)]), st.tuples(*[st.floats(-0.5, 0.5)] * 3))
def test_parallax_looks_at_the_point_that_each_ray_meets(triple, nearness_size, offset):
    def nearness(rays):  # [..., 3] -> [...]
        return 0.4 + 0.3 * rays[..., 0] * rays[..., 2] + 0.2 * rays[..., 1]

    points = offset + SPHERE.rays() / nearness(SPHERE.rays())[..., None]
    truth = KINDS["rgb"](painted(points / np.linalg.norm(points, axis=-1, keepdims=True)))
    near = nearness(Camera(*nearness_size).rays())
    assert error(native.shift_erp(ERP, near, offset), truth) <= 3

    camera = Camera(120, 100, 80, rotation_from_angles(*triple))
    region = native.view_region(camera, SPHERE.size, 20)
    block, inset = native.perspective_to_erp(
        painted_image(camera), camera.rotation, 80, SPHERE.size, region, near, offset
    )
    assert inset.max() > 0.9
    for where, columns in region.pieces(SPHERE.width):
        inside = inset[:, columns] > 0.2
        assert error(block[:, columns][inside], truth[where][inside]) <= 3


def test_edge_colours_carry_on_outside_the_picture():
    picture = np.zeros((40, 60, 3), np.uint8)
    picture[:, 30:] = 200
    erp, _ = native.perspective_to_erp(picture, LEVEL, 60, (360, 180))
    assert (erp[:, 5:170] == 0).all()
    assert (erp[:, 190:355] == 200).all()


@given(angles, st.floats(5, 150), st.sampled_from([0, 3, 20]))
def test_view_region_is_a_tight_block_round_the_view(triple, fov_x, margin):
    camera = Camera(40, 30, fov_x, rotation_from_angles(*triple))
    region = native.view_region(camera, SPHERE.size, margin)
    inside = np.zeros(ERP.shape[:2], bool)
    for where, _ in region.pieces(SPHERE.width):
        inside[where] = True
    pixels = SPHERE.pixels(camera.rays(np.stack(np.meshgrid(np.linspace(0, 40, 200), np.linspace(0, 30, 150)), -1)))
    assert pixels[..., 1].min() - margin * 128 / 180 < region.top + 2
    assert pixels[..., 1].max() + margin * 128 / 180 > region.top + region.height - 2
    if margin == 0 and 4 < region.top < 124 - region.height:
        assert len(np.unique(pixels[..., 0].astype(int))) >= region.width - 3

    left_out = SPHERE.rays()[~inside]
    assert not (np.abs(camera.pixels(left_out) - (20, 15)) < (20, 15)).all(axis=-1).any()
    rays = camera.rays()
    rim = np.concatenate([rays[0], rays[-1], rays[:, 0], rays[:, -1]])
    assert (left_out @ rim.T).max(initial=-1) <= np.cos(np.radians(margin))


@given(angles)
def test_a_region_is_that_block_of_the_whole(triple):
    camera = Camera(64, 32, 70, rotation_from_angles(*triple))
    region = native.view_region(camera, SPHERE.size, 5)
    whole, whole_inset = native.perspective_to_erp(NOISE, camera.rotation, 70, SPHERE.size)
    block, inset = native.perspective_to_erp(NOISE, camera.rotation, 70, SPHERE.size, region)
    assert block.shape == (region.height, region.width, 3)
    for where, columns in region.pieces(SPHERE.width):
        assert np.abs(block[:, columns] - whole[where].astype(float)).mean() < 0.1
        assert error(inset[:, columns], whole_inset[where]) < 1e-4


def test_colour_comes_back_much_sharper_than_bilinear_sampling_leaves_it():
    picture = native.erp_to_perspective(panorama(), rotation_from_angles(40), 60, (188, 106))  # as dense as the ERP
    rotation = rotation_from_angles(179.3, -12, 4)

    def round_trip(image):
        erp, _ = native.perspective_to_erp(image, rotation, 60, (1024, 512))
        return psnr(native.erp_to_perspective(erp, rotation, 60, (188, 106)), picture)

    assert round_trip(picture) > round_trip(picture.astype(np.float32)) + 3


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_fine_stripes_shrink_to_grey(kind):
    stripes = kind(np.broadcast_to(128 + 100 * np.sin(np.arange(1024) * np.pi / 2)[:, None], (512, 1024, 3)))
    erp, inset = native.perspective_to_erp(stripes, TURN, 80, (256, 128))
    for shrunk in (
        native.erp_to_perspective(stripes, TURN, 90, (50, 50)),
        native.rotate_erp(stripes, TURN, (150, 75)),
        native.resize_erp(stripes, (150, 75)),
        native.erp_to_cube(stripes, 48),
        native.cube_to_erp([stripes[:256, :256]] * 6, (100, 50)),
        native.FixedView(Camera(50, 50, 90, TURN), (1024, 512))(stripes),
        erp[inset > 0.1],
    ):
        assert shrunk.std() < 4


@given(angles, st.floats(40, 140))
def test_a_coarse_view_is_the_view_of_the_whole_shrunk_panorama(triple, fov_x):
    camera, erp = Camera(16, 12, fov_x, rotation_from_angles(*triple)), np.tile(NOISE, (8, 8, 1))
    shrunk = native.resize_erp(erp, limited_size((512, 256), camera.focal))
    views = [native.erp_to_perspective(source, camera.rotation, fov_x, camera.size) for source in (erp, shrunk)]
    assert error(*views) == 0


def test_the_dense_edges_of_a_wide_lens_do_not_alias():
    stripes = np.broadcast_to(128 + 100 * np.sin(np.arange(560) * np.pi / 2)[:, None], (100, 560, 3)).astype(np.uint8)
    erp, _ = native.perspective_to_erp(stripes, LEVEL, 120, (1024, 512))
    assert erp[256, 502:522].std() > 60
    assert erp[256, 668:678].std() < 10


@given(st.sampled_from([(64, 32), (100, 50), (700, 350), (256, 128)]), kinds)
def test_resizing_keeps_directions_and_the_seam(size, kind):
    resized = native.resize_erp(kind(painted(SPHERE.rays())), size)
    assert error(resized[1:-1], kind(painted(Camera(*size).rays()))[1:-1]) <= (6 if size[0] < 256 else 2)
    rolled = native.resize_erp(kind(np.roll(painted(SPHERE.rays()), 128, axis=1)), size)
    assert error(rolled, np.roll(resized, size[0] // 2, axis=1)) <= 1


def test_depth_keeps_its_range_and_its_infinite_sky():
    depth = np.where(NOISE[..., 0] > 127, 2.0, 50.0)
    depth[:12] = np.inf
    for result in (native.rotate_erp(depth, TURN), *(native.resize_erp(depth, (w, w // 2)) for w in (20, 32, 192))):
        assert result.dtype == np.float32
        assert np.isinf(result).any()
        assert 1.999 < result.min() <= result[~np.isinf(result)].max() < 50.001


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 4), (3, 7), (4, 5), (5, 6), (1, 40)])
def test_tiny_images(shape):
    for flat in (np.full((*shape, 3), 77, np.uint8), np.full(shape, 77, np.uint8)):
        assert (native.erp_to_perspective(flat, TURN, 179, shape) == 77).all()
        assert (native.rotate_erp(flat, TURN, (9, 5)) == 77).all()
        assert (native.perspective_to_erp(flat, TURN, 179, shape)[0] == 77).all()
        assert (native.cube_to_erp(native.erp_to_cube(flat, shape[0]), shape) == 77).all()


def test_any_memory_layout_and_thread_count_gives_the_same(monkeypatch):
    expected, frozen = native.rotate_erp(ERP, TURN), ERP.copy()
    frozen.flags.writeable = False
    monkeypatch.setattr(parallel, "THREADS", 7)
    for erp in (frozen, np.asfortranarray(ERP), ERP[..., ::-1].copy()[..., ::-1], ERP.repeat(2, axis=1)[:, ::2]):
        assert error(native.rotate_erp(erp, TURN.tolist()), expected) == 0
    assert ERP.flags.writeable


def test_a_processor_without_avx2_gives_the_same(tmp_path):
    np.savez(tmp_path / "in.npz", erp=ERP, turn=TURN)
    script = "import numpy as np, world360.native as n; np.save('out', n.rotate_erp(*np.load('in.npz').values()))"
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True
    )
    assert error(np.load(tmp_path / "out.npy"), native.rotate_erp(ERP, TURN)) <= 1


@given(angles, kinds)
def test_a_fixed_view_shows_what_lies_along_its_rays(triple, kind):
    camera = Camera(80, 60, 80, rotation_from_angles(*triple))
    view = native.FixedView(camera, SPHERE.size)(kind(painted(SPHERE.rays())))
    difference = np.abs(view - kind(painted(camera.rays())).astype(float))
    assert difference.mean() < 0.6
    assert difference.max() < 10  # the half pixel round a pole repeats the first row


def test_cube_faces_are_the_named_views():
    axes = {
        "front": (0, 0, 1),
        "right": (1, 0, 0),
        "back": (0, 0, -1),
        "left": (-1, 0, 0),
        "up": (0, -1, 0),
        "down": (0, 1, 0),
    }
    assert [(name, tuple(turn[:, 2])) for name, turn in native.CUBE_ROTATIONS.items()] == list(axes.items())
    for face, rotation in zip(native.erp_to_cube(ERP, 70), native.CUBE_ROTATIONS.values(), strict=True):
        assert error(face, painted_image(Camera(70, 70, 90, rotation))) <= 2


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_cube_edges_leave_no_mark(kind):
    faces = np.stack([kind(painted(Camera(64, 64, 90, turn).rays())) for turn in native.CUBE_ROTATIONS.values()])
    assert error(native.cube_to_erp(faces, (1024, 512)), kind(painted(Camera(1024, 512).rays()))) <= 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: native.rotate_erp(ERP[0, 0], LEVEL), "erp must be"),
        (lambda: native.rotate_erp(ERP[:0], LEVEL), "erp must be"),
        (lambda: native.rotate_erp(ERP.astype(int), LEVEL), "uint8 or floating"),
        (lambda: native.rotate_erp(ERP, np.eye(4)), "3×3"),
        (lambda: native.rotate_erp(ERP, LEVEL * np.nan), "must be a rotation"),
        (lambda: native.rotate_erp(ERP, LEVEL * 2), "must be a rotation"),
        (lambda: native.resize_erp(ERP, 512), "size must be"),
        (lambda: native.resize_erp(ERP, (64.5, 32)), "size must be"),
        (lambda: native.erp_to_perspective(ERP, LEVEL, 60, (0, 4)), "size must be"),
        (lambda: native.erp_to_perspective(ERP, LEVEL, 180, (4, 4)), "fov_x"),
        (lambda: native.perspective_to_erp(ERP, LEVEL, np.nan, (8, 4)), "fov_x"),
        (lambda: native.perspective_to_erp(ERP, LEVEL, 60, (8, 4), Region(2, 0, 3, 8)), "within a 8×4"),
        (lambda: native.shift_erp(ERP, np.full((2, 4), np.nan), (0, 0, 1)), "must be finite"),
        (lambda: native.perspective_to_erp(ERP, LEVEL, 60, (8, 4), offset=(0, 0, 1)), "nearness must be"),
        (lambda: native.cube_to_erp(np.zeros((5, 4, 4, 3), np.uint8), (8, 4)), "six squares"),
        (lambda: native.FixedView(Camera(4, 4, 60), (64, 32))(ERP), "made for"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
