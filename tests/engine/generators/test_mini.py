import numpy as np
import pytest

from benchmarks.mini import layout_decibels, window_of
from tests import fills, runs
from tests.scenes import panorama
from world360.engine.diffusion.models import find_checkpoint, generator_for, read_trained_card
from world360.engine.generators.mini import SHIPPED, MiniGenerator
from world360.engine.generators.patch import fill_panorama
from world360.engine.media import read_picture
from world360.engine.settings import Settings
from world360.engine.training.examples import card_for
from world360.engine.training.recipe import read_recipe
from world360.engine.training.trainer import train
from world360.errors import ModelError
from world360.native import resize_erp

SETTINGS = Settings(width=256)


@pytest.fixture(scope="module")
def mini():
    return MiniGenerator(SETTINGS)


def test_the_shipped_model_is_its_recipes(mini):
    recipe = read_recipe("mini")
    assert read_trained_card(find_checkpoint(str(SHIPPED))) == card_for(recipe, recipe.stages[-1].width, "mini")
    assert mini.model.backbone.network.config.width == recipe.model.small.width
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 2 * 10**6


def test_it_lays_sky_over_ground_whichever_way_the_camera_faces(mini):
    scene = np.zeros((128, 256, 3), np.uint8)
    scene[:64], scene[64:] = (120, 165, 230), (70, 110, 40)
    known = fills.photo(256)
    layout = mini.lay_out(fills.hidden(scene, known), known, 0).astype(int)
    assert (layout[8].argmax(axis=1) == 2).all() and (layout[24].argmax(axis=1) == 1).all()  # blue, and green
    turned = np.roll(known, 100, axis=1)
    assert np.array_equal(mini.lay_out(fills.hidden(scene, turned), turned, 0), np.roll(layout, 25, axis=1))


def test_a_layout_changes_the_light_and_keeps_what_is_known_and_the_detail():
    truth, known = panorama(256), fills.photo(256)
    plain = fill_panorama(fills.hidden(truth, known), known, 0)
    lighter = 255 - (0.7 * (255 - plain)).astype(np.uint8)
    result = fill_panorama(fills.hidden(truth, known), known, 0, layout=resize_erp(lighter, (64, 32)))
    assert np.array_equal(result[known], truth[known])
    assert layout_decibels(result, lighter, known) > layout_decibels(plain, lighter, known) + 2
    assert fills.fine_contrast(result, known) == pytest.approx(fills.fine_contrast(plain, known), rel=0.2)
    assert fills.wrap_step(result) == pytest.approx(fills.wrap_step(plain), rel=0.1)


def test_a_sofa_does_not_become_the_floor():
    room, known = np.full((128, 256, 3), (150, 120, 90), np.uint8), fills.photo(256)
    room[40:68, ::9] = 90, 60, 40
    layout = resize_erp(room, (64, 32))
    room[68:] = np.random.default_rng(0).integers(0, 12, (60, 1, 1)) + np.array([10, 20, 80])
    layout[17:] = 130, 90, 60
    plain, guided = (fill_panorama(room, known, 0, layout=each)[110].mean(axis=0) for each in (None, layout))
    assert plain.argmax() == 2 and guided.argmax() == 0  # blue, and brown


def test_a_night_is_left_to_the_exemplars(mini):
    night, known = panorama(256) // 2, fills.photo(256)
    night[:56] = 3
    (result,) = mini.generate(window_of(night, known))
    assert result[:30].mean() < 16


def test_a_hedge_does_not_become_a_canopy_under_an_open_sky():
    hedge = np.random.default_rng(0).integers(20, 120, (128, 256, 1)) * np.array([0.6, 1, 0.4])
    hedge, known, layout = hedge.astype(np.uint8), fills.photo(256), np.full((32, 64, 3), (60, 90, 40), np.uint8)
    assert fill_panorama(hedge, known, 0, layout=layout)[10].mean(axis=0).argmax() == 1
    layout[:12] = 170, 190, 220
    assert fill_panorama(hedge, known, 0, layout=layout)[10].mean(axis=0).argmax() == 2


@pytest.mark.parametrize("known", [np.ones((128, 256), bool), fills.seen(256, 4)], ids=["everything", "a speck"])
def test_any_amount_may_be_known(mini, known):
    (result,) = mini.generate(window_of(panorama(256), known))
    assert np.array_equal(result[known], panorama(256)[known]) and result.mean() > 20


def test_its_layout_is_nearer_than_patch_on_pans_of_unseen_scenes(mini, shared):
    gains, known = [], fills.sweep(256)
    for path in (shared / "data" / "panoramas").glob("*.jpg"):
        truth = resize_erp(read_picture(path), (256, 128))
        hidden = fills.hidden(truth, known)
        results = fill_panorama(hidden, known, 0), resize_erp(mini.lay_out(hidden, known, 0), (256, 128))
        gains.append(np.diff([layout_decibels(result, truth, known) for result in results]))
    assert np.mean(gains) > 0.5


def test_a_model_of_ones_own(tmp_path):
    photos, model = runs.write_photos(tmp_path / "data", 1), {"small": runs.SMALL, "conditioning": "projected"}
    train(photos, tmp_path / "mini", runs.recipe(model=model))
    assert generator_for(str(tmp_path / "mini")) == "mini"
    assert MiniGenerator(Settings(model=tmp_path / "mini")).model.backbone.network.config.width == 32
    train(photos, tmp_path / "lift", runs.recipe())
    with pytest.raises(ModelError, match="is a model for lift"):
        MiniGenerator(Settings(model=tmp_path / "lift"))
