import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fills import border_step, fine_contrast, hidden, photo, pinch, seen, sweep, wrap_step
from tests.scenes import panorama, psnr
from world360 import native
from world360.engine.generators.base import Label, Window
from world360.engine.generators.patch import PatchGenerator, fill_panorama
from world360.engine.generators.patch.backdrop import Kind, find_backdrops
from world360.engine.generators.patch.pieces import lying, upright
from world360.engine.generators.patch.scene import Scene
from world360.engine.settings import Settings
from world360.errors import InputError
from world360.native import parallel

WIDTH = 384
HORIZON = WIDTH // 4


def meadow(width=WIDTH):
    """Blue sky over rough grass, with a low, dark hedge between."""
    height, random = width // 2, np.random.default_rng(0)
    pixels = np.linspace([70, 120, 210], [170, 200, 240], height // 2)[:, None].repeat(width, 1)
    pixels[-height // 40 :] = 30, 50, 25
    grass = np.array([80, 130, 50]) * random.uniform(0.7, 1.3, (height - height // 2, width, 1))
    return np.vstack([pixels, grass]).astype(np.uint8)


def fill(pixels, known, seed=0):
    return fill_panorama(hidden(pixels, known), known, seed)


def is_blue(pixels):
    return pixels[..., 2] > pixels[..., 1]


@pytest.mark.parametrize("mask", [photo, sweep])
@pytest.mark.parametrize("width", [256, 768])
def test_a_village_is_filled_without_seam_pinch_or_blur(mask, width):
    truth, known = panorama(width), mask(width)
    result = fill(truth, known)
    assert np.array_equal(result[known], truth[known])
    assert wrap_step(result) < 1.5
    assert 0.6 < fine_contrast(result, known) < 1.4
    assert border_step(result, known) < 1.3
    assert pinch(result, 90) < 1.5 and pinch(result, -90) < 1.5


@pytest.mark.parametrize(
    "known",
    [
        photo(WIDTH),
        sweep(WIDTH),
        seen(WIDTH, 42, size=(90, 160)),
        seen(WIDTH, 10),
        seen(WIDTH, 68, yaws=[175]),
        seen(WIDTH, 65, yaws=range(0, 360, 30)),
    ],
    ids=["photo", "pan", "portrait", "telephoto", "across the wrap", "ring"],
)
def test_sky_stays_up_ground_stays_down_and_the_horizon_carries_on(known):
    result = fill(meadow(), known)
    assert is_blue(result[: HORIZON - 14]).all()
    assert not is_blue(result[HORIZON + 3 :]).any()
    assert (result[HORIZON - 2, :, 1] < 90).mean() > 0.9
    assert result[:10].mean() < result[HORIZON - 24 : HORIZON - 14].mean() - 5  # the sky deepens
    assert result[-40:-20, :, 1].std() > 3


@pytest.mark.parametrize("pitch", [-90, -45, 45, 90])
def test_a_view_with_no_horizon_gets_the_other_half(pitch):
    result = fill(meadow(), seen(WIDTH, 70, pitch))
    assert is_blue(result[: HORIZON - 12]).mean() > 0.97
    assert is_blue(result[HORIZON + 12 :]).mean() < 0.01


def test_a_tower_cut_by_the_top_edge_ends_and_none_hangs_in_the_sky():
    pixels = meadow()
    pixels[:HORIZON, 200:212] = 150, 60, 40
    red = ~is_blue(fill(pixels, photo(WIDTH)))
    assert not red[: HORIZON // 3].any()
    assert cv2.connectedComponents(red.view(np.uint8))[0] == 2  # the sky, and one mass that holds the ground


def test_there_is_one_sun():
    pixels = meadow()
    cv2.circle(pixels, (WIDTH // 2 + 10, HORIZON - 15), 4, (255, 255, 255), -1)
    known = photo(WIDTH)
    assert fill(pixels, known)[~known].min(axis=1).max() < 235


def test_the_picture_is_not_mirrored_at_its_edge():
    known = np.zeros((WIDTH // 2, WIDTH), bool)
    known[HORIZON - 25 : HORIZON + 25, 160:230] = True
    noise = np.random.default_rng(0).integers(0, 256, (WIDTH // 2, WIDTH, 3), np.uint8)
    rows = fill(noise, known)[HORIZON - 25 : HORIZON + 25]
    assert np.corrcoef(rows[:, 233:250].ravel(), rows[:, 226:209:-1].ravel())[0, 1] < 0.1


def test_curtains_are_a_wall_and_not_a_sky():
    folds = np.random.default_rng(0).uniform(0.8, 1, (1, WIDTH, 1)).repeat(WIDTH // 2, 0)
    kinds = [
        [backdrop.kind for backdrop in find_backdrops(Scene(pixels, photo(WIDTH), None))]
        for pixels in ((folds * [200, 215, 245]).astype(np.uint8), meadow())
    ]
    assert kinds == [[Kind.WALL, Kind.WALL], [Kind.SKY, Kind.GROUND]]


def test_only_exemplars_are_copied():
    pixels, real, invented = meadow(), photo(WIDTH), seen(WIDTH, 40, yaws=[180])
    pixels[invented & (np.arange(WIDTH) % 8 < 2) & seen(WIDTH, 28, yaws=[180])] = 255, 0, 255
    known = real | invented
    result = fill_panorama(hidden(pixels, known), known, 0, exemplars=real)
    assert np.array_equal(result[known], pixels[known])
    assert (result[~known][:, 0].astype(int) - result[~known][:, 1]).max() < 60


@pytest.mark.parametrize("fov", [25, 90])
@pytest.mark.parametrize("pitch", [-90, -40, 0, 50])
def test_a_hole_in_an_earlier_fill_continues_what_surrounds_it(fov, pitch):
    truth, known = meadow(), ~seen(WIDTH, fov, pitch, yaws=[170])
    result = fill_panorama(hidden(truth, known), known, 0, exemplars=seen(WIDTH, 40, -45))
    assert psnr(*(cv2.blur(image, (9, 9))[~known] for image in (result, truth))) > 27
    assert result[~known].std(axis=0).mean() > 0.6 * truth[~known].std(axis=0).mean()


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 30, 30)])
def test_one_colour_gives_a_world_of_about_that_colour(colour):
    known = photo(128)
    result = fill(np.full((64, 128, 3), colour, np.uint8), known)
    assert np.abs(result[28:36].astype(int) - colour).max() <= 2
    assert np.abs(result.mean(axis=(0, 1)) - colour).max() <= 0.2 * max(colour) + 1


def test_the_seed_alone_decides_the_result(monkeypatch):
    truth, known = panorama(256), photo(256)
    first = fill(truth, known, 1)
    assert not np.array_equal(first, fill(truth, known, 2))
    monkeypatch.setattr(parallel, "THREADS", 5)
    assert np.array_equal(
        first, fill_panorama(*map(np.asfortranarray, (truth, known)), 1)
    )  # nor hidden pixels, nor order


@settings(max_examples=20)
@given(
    st.integers(4, 50), st.floats(0, 1), st.floats(0, 1), st.floats(0, 1), st.floats(0, 1), st.sampled_from([1, 0.1])
)
@pytest.mark.filterwarnings("error")
def test_any_size_and_mask_is_filled(height, top, left, rows, columns, density):
    random = np.random.default_rng(height)
    pixels, known = cv2.resize(meadow(), (2 * height, height)), np.zeros((height, 2 * height), bool)
    top, left = int(top * (height - 1)), int(left * (2 * height - 1))
    known[top : top + 1 + int(rows * height), left : left + 1 + int(columns * 2 * height)] = True
    known &= random.random(known.shape) < density
    known[top, left] = True
    result = fill_panorama(np.where(known[..., None], pixels, np.uint8([255, 0, 255])), known, 0)
    assert np.array_equal(result[known], pixels[known])
    assert result[..., 1].min() > 0


@pytest.mark.parametrize(
    ("pixels", "known", "cause"),
    [
        (np.zeros((8, 16, 3), np.uint8), np.zeros((8, 16), bool), "no pixel"),
        (np.zeros((8, 8, 3), np.uint8), np.ones((8, 8), bool), "2:1"),
        (np.zeros((8, 16, 3), np.float32), np.ones((8, 16), bool), "uint8"),
        (np.zeros((8, 16, 3), np.uint8), np.ones((4, 8), bool), "mask"),
    ],
)
def test_bad_input_is_named(pixels, known, cause):
    with pytest.raises(InputError, match=cause):
        fill_panorama(pixels, known, 0)


def test_the_generator_fills_a_window():
    generator, known = PatchGenerator(Settings(width=128, seed=3)), photo(128)
    pixels = hidden(meadow(128), known)
    window = Window(0, pixels[None], known[None] * np.uint8(Label.LIVE), 0, [], [])
    assert (generator.name, generator.size, generator.fps) == ("patch", (128, 64), None)
    assert np.array_equal(list(generator.generate(window)), [fill_panorama(pixels, known, 3)])


@given(st.floats(-3, 3), st.floats(-1, 1), st.tuples(*[st.floats(-1, 1)] * 5))
def test_pieces_put_their_centre_where_asked_and_are_never_flipped(longitude, depression, pose):
    def ray(longitude, depression):
        return native.rotation_from_angles(np.degrees(longitude), -np.degrees(depression))[:, 2]

    standing, flat = (
        upright(longitude, depression, np.array([pose]))[0],
        lying(longitude, depression, 1, np.array([pose]))[0],
    )
    for piece in (standing, flat):
        centre = piece @ ray(longitude, depression)
        assert np.allclose(centre / np.linalg.norm(centre), ray(*pose[:2]))
        assert np.linalg.det(piece) > 0
    assert np.allclose(standing[[0, 2], 1], 0)  # verticals stay vertical


def test_a_wall_behind_a_lawn_does_not_become_the_sky():
    random = np.random.default_rng(0)
    pixels = np.repeat(np.uint8([[170, 110, 80], [70, 120, 40]]), 64, axis=0)[:, None] + random.integers(
        0, 20, (128, 256, 1), np.uint8
    )
    known = np.zeros((128, 256), bool)
    known[48:80, 104:152] = True
    red, _, blue = fill_panorama(pixels, known, 0)[:24].mean(axis=(0, 1))
    assert blue > red + 20
