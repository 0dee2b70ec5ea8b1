"""`serve` and `view`, from their sources to a subscriber."""

import asyncio
import io
import re
import signal
import subprocess
import sys
import threading
import urllib.request
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import PIL.Image
import pytest

from tests import scenes
from tests.stream.helpers import connected, frames_in, free_endpoint, picture, receive
from tests.stream.worlds import left_half, write_video, write_world
from world360 import engine, native, stream
from world360.engine import serving
from world360.engine.cli import main
from world360.engine.media import open_source
from world360.engine.serving_live import LiveFeed
from world360.errors import InputError, StreamError

IMAGES = [picture(3 * index, 256) for index in range(6)]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return write_world(tmp_path_factory.mktemp("world"), IMAGES, fps=20, prompt="a lake")


@pytest.fixture(scope="module")
def pan():
    return scenes.pan(scenes.panorama(), 24, (320, 180), 70, sweep=20)[0]


def served(source, *flags, **options):
    endpoint = free_endpoint()
    with stream.Subscriber(endpoint, **options) as subscriber:
        assert main(["serve", str(source), "--publish", endpoint, *flags]) == 0
        return list(subscriber), subscriber.status


def command(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "world360", *map(str, arguments)], **options)


def test_a_world_plays_whole(world):
    messages, status = served(world, observed=True)
    splats, *frames = sorted(messages, key=lambda message: isinstance(message, stream.Frame))
    assert (len(splats), status.fps, status.prompt, status.generator) == (240, 20, "a lake", "patch")
    assert [(frame.index, frame.time) for frame in frames] == [(index, index / 20) for index in range(6)]
    assert min(scenes.psnr(frame.image, IMAGES[frame.index]) for frame in frames) > 30
    np.testing.assert_array_equal(frames[-1].observed, left_half())


def test_a_part_of_a_world_at_another_size(world):
    frames, _ = served(world, "--start", "0.1", "--end", "0.22", "--no-splats", "--width", "128", observed=True)
    assert [frame.index for frame in frames] == [2, 3, 4]
    assert scenes.psnr(frames[0].image, picture(6, 128)) > 30
    np.testing.assert_array_equal(frames[0].observed, left_half()[::2, ::2])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal for one process")
def test_ctrl_c_ends_a_loop_cleanly(world):
    endpoint = free_endpoint()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the child
    with (
        stream.Subscriber(endpoint, splats=False) as subscriber,
        command("serve", world, "--loop", "--publish", endpoint) as child,
    ):
        try:
            assert [frame.index for frame in islice(subscriber, 8)] == [0, 1, 2, 3, 4, 5, 0, 1]
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 130
            list(subscriber)  # raises if the run counts as failed
        finally:
            child.kill()


def test_pacing_follows_the_timestamps_through_loops_and_does_not_rush_after_a_delay(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    clock.monotonic, clock.sleep = lambda: clock.now, lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(serving, "time", clock)
    frames = [SimpleNamespace(time=time) for time in (5.0, 5.1, 5.4)]
    shown = []
    for _ in islice(serving.paced(serving._timeline(lambda: frames, fps=5, loop=True)), 8):
        shown.append(clock.now - 100)
        clock.now += 2 if len(shown) == 5 else 0.03
    assert shown == pytest.approx([0, 0.1, 0.4, 0.6, 0.7, 2.7, 2.9, 3.0])


def test_a_video_becomes_panoramas_that_hold_its_pixels(pan, tmp_path):
    write_video(tmp_path / "pan.mp4", pan, 60)
    frames, status = served(tmp_path / "pan.mp4", "--width", "512", "--generator", "patch", "--fov", "70")
    assert [frame.index for frame in frames] == list(range(24))
    assert (status.size, status.generator) == ((512, 256), "patch")
    view = native.erp_to_perspective(frames[-1].image, frames[-1].camera.rotation, 70, (64, 36))
    assert scenes.psnr(view, np.asarray(PIL.Image.fromarray(pan[-1]).reduce(5))) > 24


def test_a_photo_waits_for_its_fill(pan, tmp_path):
    PIL.Image.fromarray(pan[0]).save(tmp_path / "photo.png")
    (frame,), _ = served(tmp_path / "photo.png", "--width", "256", "--generator", "patch", "--fov", "70")
    (made,) = engine.stream_world(tmp_path / "photo.png", width=256, generator="patch", fov=70)
    assert scenes.psnr(frame.image, made.image) > 28


def test_a_panoramic_source_is_passed_on(tmp_path):
    write_video(tmp_path / "sphere.mp4", [scenes.panorama(512)] * 2, 30)
    frames, _ = served(tmp_path / "sphere.mp4", "--width", "512")
    assert [frame.camera.is_panoramic for frame in frames] == [True, True]
    assert scenes.psnr(frames[0].image, scenes.panorama(512)) > 28


def test_a_recording_through_a_pipe_loses_no_frame(pan):
    data, endpoint = io.BytesIO(), free_endpoint()
    with av.open(data, "w", "mpegts") as file:
        video = file.add_stream("libx264", 60, {"preset": "ultrafast"}, width=320, height=180)
        for image in [*pan, None]:
            file.mux(video.encode(None if image is None else av.VideoFrame.from_ndarray(image, "rgb24")))
    flags = "--publish", endpoint, "--width", 256, "--generator", "patch", "--fov", 70
    with stream.Subscriber(endpoint) as subscriber, command("serve", "-", *flags, stdin=subprocess.PIPE) as child:
        child.communicate(data.getvalue())
        assert child.returncode == 0
        assert [round(frame.time * 60) for frame in frames_in(subscriber)] == list(range(24))


def test_a_live_source_skips_what_the_pipeline_had_no_time_for_and_passes_on_failures():
    resume, finished = threading.Event(), threading.Event()

    def camera():
        yield from IMAGES[:1]
        resume.wait()
        yield from IMAGES[:1] * 29
        finished.set()
        raise InputError("the camera was unplugged")

    with LiveFeed(open_source(camera(), fps=10), may_be_recorded=False) as feed:
        frames = feed.frames()
        assert next(frames).time == 0
        resume.set()
        finished.wait(20)
        recent = [2.5, 2.6, 2.7, 2.8, 2.9]
        assert [(frame.index, round(frame.time, 3)) for frame in islice(frames, 5)] == list(enumerate(recent, 1))
        with pytest.raises(InputError, match="unplugged"):
            next(frames)


def test_bad_sources_are_one_line_for_the_user_and_an_error_for_subscribers(tmp_path, world, capsys):
    endpoint = free_endpoint()
    with stream.Subscriber(endpoint) as subscriber:
        for arguments, cause in [
            ([tmp_path / "none.mp4"], "none.mp4: no such file"),
            (["-", "--loop"], "not for a live source"),
            ([world, "--start", "9"], "has no frame after 9 s"),
        ]:
            assert main(["serve", *map(str, arguments), "--publish", endpoint]) == 2
            assert cause in capsys.readouterr().err.splitlines()[-1]
        with pytest.raises(StreamError, match="no such file"):
            next(subscriber)
    assert main(["view", str(tmp_path)]) == 2
    assert "not a finished world" in capsys.readouterr().err


def test_view_serves_a_world_s_files_and_plays_it_to_a_websocket(world):
    async def indices(port):
        async with connected(port, "video=h264") as socket:
            return {(await receive(socket, "h264"))[0]["sequence"] for _ in range(9)}

    with command("view", world, "--port", 0, stdout=subprocess.PIPE, text=True) as child:
        try:
            url, port = re.fullmatch(r"Open (http://127.0.0.1:(\d+)/)\n", child.stdout.readline()).groups()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(f"{url}world/world.json").read() == (world / "world.json").read_bytes()
            assert len(asyncio.run(indices(port))) == 9  # more than the world has: it loops
        finally:
            child.kill()


def test_a_video_loops(pan, tmp_path):
    class Listening:
        endpoint, indices = "nowhere", ()

        def send_status(self, **_):
            pass

        def send_frame(self, index, *_):
            self.indices += (index,)
            if len(self.indices) == 5:
                raise KeyboardInterrupt

    publisher, settings = Listening(), engine.Settings(generator="patch", width=64)
    with pytest.raises(KeyboardInterrupt):
        serving.play_source(open_source(pan[:2]), publisher, settings, loop=True)
    assert publisher.indices == (0, 1, 0, 1, 0)
