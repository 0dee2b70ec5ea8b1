import json

import pytest

from world360.engine.record import Pose, Record
from world360.errors import InputError
from world360.native import Camera

FRAMES = [Pose.of(index / 2, Camera(64, 48, 70)) for index in range(3)]
RECORD = Record(generator="patch", fps=2, size=(128, 64), input_size=(64, 48), prompt="null", frames=FRAMES)


def edited(folder, old, new):
    path = folder / "world.json"
    RECORD.save(path)
    text = json.dumps(json.loads(path.read_text()))
    assert old in text
    path.write_text(text.replace(old, new))
    return path


def test_whole_numbers_may_be_written_with_a_point(tmp_path):
    record = Record.load(edited(tmp_path, '"format": 1,', '"format": 1.0,'))
    assert (record.format, record.prompt) == (1, "null")
    assert Record.load(edited(tmp_path, "[128, 64]", "[128.0, 64.0]")).size == (128, 64)


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ('"fps": 2', '"fps": Infinity', "fps"),
        ('"time": 0.5', '"time": NaN', r"frames\[1\].time"),
        ('"position": [0.0', '"position": [1e999', "position"),
        ('"shots": [0]', '"shots": []', "shots"),
        ('"shots": [0]', '"shots": [0, 3]', "shots"),
        ('"shots": [0]', '"shots": [0, 2, 1]', "shots"),
    ],
)
def test_an_impossible_value_is_named(tmp_path, old, new, field):
    with pytest.raises(InputError, match=f"cannot be read: .*{field}"):
        Record.load(edited(tmp_path, old, new))
