import numpy as np
import pytest

from benchmarks.mini import layout_decibels, window_of
from tests import fills, runs
from tests.scenes import panorama
from world360.engine.diffusion.models import find_checkpoint, generator_for, read_trained_card
from world360.engine.generators.mini import SHIPPED, MiniGenerator
from world360.engine.generators.mini.relighting import relit
from world360.engine.generators.patch import PatchGenerator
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


def test_relighting_keeps_what_is_known_and_the_detail():
    truth, known = panorama(256), fills.photo(256)
    dim = np.where(known[..., None], truth, (0.75 * truth).astype(np.uint8))
    result = relit(dim, known, resize_erp(truth, (64, 32)))
    assert np.array_equal(result[known], truth[known])
    assert layout_decibels(result, truth, known) > layout_decibels(dim, truth, known) + 3
    assert fills.fine_contrast(result, known) == pytest.approx(fills.fine_contrast(dim, known), rel=0.15)
    assert fills.wrap_step(result) == pytest.approx(fills.wrap_step(dim), rel=0.1)
    assert np.abs(relit(truth, known, resize_erp(truth, (64, 32))).astype(int) - truth).mean() < 1


@pytest.mark.parametrize("known", [np.ones((128, 256), bool), fills.seen(256, 4)], ids=["everything", "a speck"])
def test_any_amount_may_be_known(mini, known):
    (result,) = mini.generate(window_of(panorama(256), known))
    assert np.array_equal(result[known], panorama(256)[known]) and result.mean() > 20


def test_it_is_nearer_than_patch_on_pans_of_unseen_scenes(mini, shared):
    gains, known = [], fills.sweep(256)
    for path in (shared / "data" / "panoramas").glob("*.jpg"):
        truth = resize_erp(read_picture(path), (256, 128))
        results = (next(each.generate(window_of(truth, known))) for each in (PatchGenerator(SETTINGS), mini))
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
