import numpy as np

from tests.scenes import panorama
from world360.engine.frames import Frame
from world360.engine.stills import MOST_SHOTS, StillPicker
from world360.native import Camera


def picked(gains, seen_columns, shots=None):
    picker = StillPicker()
    for index, (gain, columns) in enumerate(zip(gains, seen_columns, strict=True)):
        observed = np.broadcast_to(np.arange(256) < columns, (128, 256))
        image = (panorama(256) * gain).astype(np.uint8)
        picker.add(Frame(index, index / 30, image, Camera(256, 128), observed, shots[index] if shots else 0))
    return [still.frame.index for still in picker.longest_first()]


def test_the_best_covered_frame_wins_unless_it_is_faded():
    assert picked([1, 1, 1], [40, 120, 80]) == [1]
    assert picked([0, 0.5, 1, 1, 0.1], [80, 80, 80, 80, 120]) == [2]


def test_the_longest_shots_are_kept():
    shots = [*range(20), 19, 19, 20, 20]
    stills = picked([1] * len(shots), [80] * len(shots), shots)
    assert stills[:2] == [19, 22] and len(stills) == MOST_SHOTS
