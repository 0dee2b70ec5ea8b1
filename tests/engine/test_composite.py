import numpy as np

from tests.scenes import pan, panorama, psnr
from world360.engine.composite import Compositor
from world360.engine.frames import View
from world360.engine.memory import SphereMemory
from world360.native import erp_to_perspective, resize_erp
from world360.recon.viewpoint import Viewpoint

SIZE = (512, 256)


def composited(frames, cameras, remembered=None):
    memory, compositor = SphereMemory(SIZE), Compositor()
    for image, camera in zip(remembered or frames, cameras, strict=True):
        memory.remember(Viewpoint(camera, image))
    memory.imagine(resize_erp(panorama(), SIZE), np.zeros(3))
    for index, (image, camera) in enumerate(zip(frames, cameras, strict=True)):
        yield compositor.draw(View(index, index / 30, image, camera), memory.recall(camera.position), None)


def test_only_the_changed_block_changes_even_across_the_wrap():
    before = None
    for frame in composited(*pan(panorama(), 30, (128, 96), 70, sweep=300, shake=1)):
        if before is not None:
            for where, _ in frame.changed.pieces(SIZE[0]):
                before[where] = frame.image[where]
            np.testing.assert_array_equal(before, frame.image)
            assert frame.changed.width < 200
        before = frame.image.copy()


def test_the_fill_is_still_while_the_exposure_is():
    zeniths = [frame.image[:40].copy() for frame in composited(*pan(panorama(), 20, (128, 96), 70, shake=1))]
    assert all(np.array_equal(zenith, zeniths[0]) for zenith in zeniths)


def test_live_pixels_win_and_the_surroundings_follow_their_exposure():
    frames, cameras = pan(panorama(), 45, (100, 76), 70, sweep=20)
    darker = [(frame * 0.7).astype(np.uint8) for frame in frames]
    darker[-1][30:40, 40:60] = (255, 0, 0)
    *_, last = composited(darker, cameras, remembered=list(frames))
    assert psnr(erp_to_perspective(last.image, cameras[-1].rotation, 70, (100, 76)), darker[-1]) > 30
    behind = last.image[:, :60].mean() / resize_erp(panorama(), SIZE)[:, :60].mean()
    assert abs(behind - 0.7) < 0.03


def test_a_picture_unlike_its_surroundings_has_no_hard_edge():
    _, cameras = pan(panorama(), 1, (128, 96), 70)
    memory = SphereMemory(SIZE)
    memory.imagine(np.full((256, 512, 3), 60, np.uint8), np.zeros(3))
    view = View(0, 0, np.full((96, 128, 3), 120, np.uint8), cameras[0])
    frame = Compositor().draw(view, memory.recall(np.zeros(3)), None)
    assert frame.image[128, 256, 0] == 120 and frame.observed[128, 256] and not frame.observed[128, 0]
    assert np.abs(np.diff(frame.image[128, :, 0].astype(int))).max() <= 12
