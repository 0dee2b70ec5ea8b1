import os
import socket
import subprocess
import sys
import threading
import wave
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from tests.engine.media.clips import numbered, numbers_of, picture, write_clip
from world360.engine.media import is_live, open_live, open_source, save_picture
from world360.errors import InputError


def write_sound(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16000))


def write_header_only(path):
    whole = write_clip(path, numbered(3)).read_bytes()
    path.write_bytes(whole[: whole.index(b"mdat") + 4])


def write_half_a_photo(path):
    save_picture(path, picture())
    path.write_bytes(path.read_bytes()[:1500])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.mp4", lambda path: None, "no such file|cannot find"),
        ("a.mp4", lambda path: path.touch(), "is empty"),
        ("frames", lambda path: path.mkdir(), "no pictures"),
        ("a.mp4", lambda path: path.write_text("not a video\n" * 99), "not a video"),
        ("a.txt", lambda path: path.write_text("not a video\n" * 99), "not a video"),
        ("a%d.jpg", lambda path: path.write_text("not a photo\n" * 99), "no frame"),
        ("a.wav", write_sound, "sound but no video"),
        ("a.mp4", write_header_only, "no frame"),
        ("a.jpg", write_half_a_photo, "truncated"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_and_cause(tmp_path, caplog, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(InputError, match=cause) as failure:
        open_source(tmp_path / name)
    assert name in str(failure.value) and "\n" not in str(failure.value)
    assert not caplog.records


@pytest.mark.parametrize(
    "source",
    [
        [],
        iter(()),
        None,
        7,
        b"bytes",
        picture() / 255,
        picture()[..., 0],
        picture()[:0],
        np.zeros((2, 8, 8, 4), np.uint8),
    ],
)
def test_bad_arrays_are_refused(source):
    with pytest.raises(InputError):
        open_source(source)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"start": 5}, "lasts 0.3 s"), ({"start": -1}, "start"), ({"start": 2, "end": 1}, "start"), ({"fps": 0}, "fps")],
)
def test_bad_times_are_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        open_source(write_clip(tmp_path / "a.mp4", numbered(3)), **options)


@pytest.fixture
def broadcast(tmp_path):
    options = {"tune": "zerolatency", "crf": "8"}
    return write_clip(tmp_path / "a.ts", numbered(30), options=options, time_base=Fraction(1, 10)).read_bytes()


def test_live_frames_arrive_before_the_stream_ends(broadcast):
    first_frame_seen = threading.Event()

    def send(server):
        with server.accept()[0] as connection:
            connection.sendall(broadcast[: len(broadcast) // 2])
            in_time = first_frame_seen.wait(8)
            connection.sendall(broadcast[len(broadcast) // 2 :])
        return in_time

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(20)
        sender = pool.submit(send, server)
        source = open_live(f"tcp://127.0.0.1:{server.getsockname()[1]}")
        first_frame_seen.set()
        assert numbers_of(source) == list(range(30))
        assert sender.result() and not source.rereadable and source.fps == 10


def test_a_stream_joined_late_starts_at_its_next_key_frame(tmp_path):
    whole = write_clip(tmp_path / "a.ts", numbered(30), options={"tune": "zerolatency", "g": "20"}).read_bytes()
    (tmp_path / "a.ts").write_bytes(whole[len(whole) // 5 :])
    source = open_live(str(tmp_path / "a.ts"))
    assert (source.size, source.fps) == ((64, 48), 10)
    assert numbers_of(source) == pytest.approx(range(20, 30), abs=1)


def test_a_bare_stream_keeps_its_codec_s_rate(tmp_path):
    source = open_live(str(write_clip(tmp_path / "a.h264", numbered(30))))
    assert source.fps == 10 and [frame.time for frame in source.frames()] == pytest.approx(np.arange(30) / 10)


@pytest.mark.parametrize("level", [0, 255])
def test_a_picture_with_a_thin_border_is_no_sphere(tmp_path, level):
    save_picture(tmp_path / "a.jpg", np.pad(picture((506, 250)), ((3, 3), (3, 3), (0, 0)), constant_values=level))
    assert not open_source(tmp_path / "a.jpg").is_panorama


def test_standard_input(broadcast):
    script = "from world360.engine.media import open_live; print(len(list(open_live('-').frames())))"
    assert int(subprocess.check_output([sys.executable, "-c", script], input=broadcast)) == 30


@pytest.mark.skipif(sys.platform == "win32", reason="has no FIFOs")
def test_a_named_pipe(tmp_path, broadcast):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        open_source(pipe)
    assert is_live(str(pipe))
    threading.Thread(target=pipe.write_bytes, args=[broadcast], daemon=True).start()
    assert numbers_of(open_live(str(pipe))) == list(range(30))


def test_a_refused_stream_does_not_show_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"rtsp://127\.0\.0\.1") as failure:
            open_live(f"rtsp://user:secret@127.0.0.1:{unheard.getsockname()[1]}/secret")
    assert "secret" not in str(failure.value)


def test_what_counts_as_live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1").mkdir()
    assert all(map(is_live, ["-", "0", "camera:Webcam", "rtsp://127.0.0.1/a"]))
    assert not any(map(is_live, ["1", "missing.mp4", str(tmp_path)]))
