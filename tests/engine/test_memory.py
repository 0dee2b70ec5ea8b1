import numpy as np
import pytest

from tests.scenes import pan, panorama, psnr
from world360.engine.generators.base import Label
from world360.engine.memory import SphereMemory
from world360.native import resize_erp
from world360.recon.viewpoint import Viewpoint

SIZE, HERE = (512, 256), np.zeros(3)


def remembering(frames, cameras):
    memory = SphereMemory(SIZE)
    for image, camera in zip(frames, cameras, strict=True):
        memory.remember(Viewpoint(camera, image))
    return memory


@pytest.mark.parametrize("pitch", [0, 80])
def test_a_full_turn_is_recalled_as_it_was(pitch):
    frames, cameras = pan(panorama(), 24, (192, 128), 80, sweep=345, pitch=pitch)
    recall = remembering(frames, cameras).recall(HERE)
    assert psnr(recall.colour[recall.observed], resize_erp(panorama(), SIZE)[recall.observed]) > 33
    assert recall.observed[128 if pitch == 0 else 0].all() and not recall.observed[-1].any()
    assert recall.nearness is None


def test_labels_tell_seen_from_invented_and_the_first_invention_stays():
    memory = remembering(*pan(panorama(), 1, (160, 120), 60))
    assert set(np.unique(memory.recall(HERE).label)) == {Label.EMPTY, Label.REMEMBERED}
    assert (memory.recall(HERE).colour[:, 0] == 128).all()
    for level in (40, 200):
        memory.imagine(np.full((256, 512, 3), level, np.uint8), np.zeros(3))
    recall = memory.recall(HERE)
    assert (recall.colour[:, 0] == 40).all() and (recall.label[:, 0] == Label.INVENTED).all()
    assert recall.label[128, 256] == Label.REMEMBERED


def test_drifting_exposure_is_undone():
    frames, cameras = pan(panorama(), 12, (192, 128), 70, sweep=120)
    darkened = [(frame * gain).astype(np.uint8) for frame, gain in zip(frames, np.linspace(1, 0.6, 12), strict=True)]
    recall = remembering(darkened, cameras).recall(HERE)
    assert psnr(recall.colour[recall.observed], resize_erp(panorama(), SIZE)[recall.observed]) > 30


def test_a_view_seen_again_with_other_content_leaves_no_ghost():
    (first,), (camera,) = pan(panorama(), 1, (160, 120), 60)
    second = first.copy()
    second[50:70, 70:90] = 255 - second[50:70, 70:90]
    once, twice = (remembering(f, [camera] * len(f)).recall(HERE) for f in ([first], [first, second]))
    assert np.abs(once.colour.astype(int) - twice.colour).max() < 12
