import copy
import threading
import time

import numpy as np
import pytest

from tests.scenes import panorama, psnr
from world360.engine.frames import View
from world360.engine.generators.base import Label
from world360.engine.live import live_fills
from world360.engine.memory import SphereMemory
from world360.engine.motion import Transition
from world360.engine.windows import Scheduler
from world360.native import Camera

SIZE = (64, 32)


class Counting:
    """Paints each new frame one level brighter than the last, so that a fill tells which frame it is."""

    name, size, needs_cameras = "counting", SIZE, True

    def __init__(self, fps=16.0, overlap=9):
        self.fps, self.overlap, self.windows = fps, overlap, []

    def generate(self, window):
        self.windows.append(window)
        first = int(window.pixels[0, 0, 0, 0]) if window.overlap else 0
        for index in range(len(window)):
            yield np.full((32, 64, 3), min(first + index, 255), np.uint8)


def views(count, fps):
    picture = np.full((12, 16, 3), 200, np.uint8)
    return (View(index, index / fps, picture, Camera(16, 12, 60), is_new=index == 0) for index in range(count))


@pytest.mark.parametrize("fps", [1, 10, 16, 24, 29.97, 60])
@pytest.mark.parametrize("count", [1, 2, 80, 81, 82, 240])
def test_every_frame_gets_the_fill_of_its_own_time(count, fps):
    generator = Counting()
    filled = list(Scheduler(generator, SphereMemory(SIZE)).fills(views(count, fps)))
    assert [view.index for view, _ in filled] == list(range(count))
    levels = [int(fill[0, 0, 0]) for _, fill in filled]
    np.testing.assert_allclose(levels, np.arange(count) * min(1, 16 / fps), atol=1.01)
    assert [len(window) for window in generator.windows[:-1]] == [81] * (len(generator.windows) - 1)
    assert all(window.overlap < len(window) <= 81 for window in generator.windows)


def test_a_window_holds_the_overlap_the_live_picture_and_what_was_invented():
    generator = Counting()
    list(Scheduler(generator, SphereMemory(SIZE), first_window=17).fills(views(100, 16)))
    first, second, _ = generator.windows
    assert (len(first), first.overlap, len(second), second.overlap) == (17, 0, 81, 9)
    assert first.labels[0, 0, 0] == Label.EMPTY and first.pixels[0, 0, 0, 0] == 128
    assert second.pixels[:9, 0, 0, 0].tolist() == list(range(8, 17)) and second.keep[:9].all()
    assert second.labels[9, 0, 0] == Label.INVENTED and second.pixels[9, 0, 0, 0] == 16 and not second.keep[9, 0, 0]
    assert second.labels[9, 16, 32] == Label.LIVE and second.pixels[9, 16, 32, 0] == 200
    assert len(second.cameras) == len(second.sources) == 81


def test_a_still_generator_runs_once_and_frames_do_not_wait_for_a_window():
    generator, source = Counting(fps=None, overlap=0), views(300, 30)
    fills = Scheduler(generator, SphereMemory(SIZE), first_window=17).fills(source)
    next(fills)
    assert next(source).index == 17
    assert len(list(fills)) == 298 and [len(window) for window in generator.windows] == [1]


@pytest.mark.parametrize("fps", [16, 30])
def test_a_run_carries_on_from_the_state_at_a_window_boundary(fps):
    clip, whole, saved = list(views(400, fps)), [], []

    def save():
        saved.append((len(whole), *copy.deepcopy((scheduler.memory, scheduler.state))))

    scheduler = Scheduler(Counting(), SphereMemory(SIZE), between_windows=save)
    for _, fill in scheduler.fills(clip):
        whole.append(fill)
    assert len(saved) >= 2
    for done, memory, state in saved:
        resumed = Scheduler(Counting(), memory, state=state).fills(clip[done:])
        np.testing.assert_array_equal([fill for _, fill in resumed], whole[done:])


def test_live_frames_flow_while_the_generator_is_stuck_and_its_fills_follow():
    release = threading.Event()

    class Stuck(Counting):
        def generate(self, window):
            assert release.wait(60)
            yield from super().generate(window)

    fills = live_fills(Scheduler(Stuck(), SphereMemory(SIZE), first_window=17), views(5000, 16))
    assert all(next(fills)[1][0, 0, 0] >= 199 for _ in range(200))  # the seen colour, spread round
    release.set()
    levels = []
    for _, fill in fills:
        time.sleep(0.002)
        levels.append(int(fill[0, 0, 0]))
        if 30 < levels[-1] < 199:
            break
    assert sorted({level for level in levels if level < 199}) == list(range(32))


def test_a_failure_in_the_background_reaches_the_caller():
    class Failing(Counting):
        def generate(self, window):
            raise MemoryError

    with pytest.raises(MemoryError):
        for _ in live_fills(Scheduler(Failing(), SphereMemory(SIZE)), views(5000, 16)):
            time.sleep(0.002)


def test_motion_between_two_fills_is_carried_not_faded():
    before, middle, after = (np.roll(panorama(512), shift, axis=1) for shift in (0, 3, 6))
    faded = before // 2 + after // 2
    assert psnr(Transition(before, after).at(0.5), middle) > psnr(faded, middle) + 6
