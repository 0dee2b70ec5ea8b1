"""What a subscriber gets from a real publisher, over real sockets."""

import asyncio
import gc
import json
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

from tests.scenes import psnr
from tests.stream.helpers import (
    ANY_PORT,
    bare_socket,
    camera,
    frames_in,
    free_endpoint,
    in_thread,
    noise,
    picture,
    random_splats,
    send,
    stalled_socket,
)
from world360 import stream
from world360.errors import InputError, StreamError
from world360.stream import pictures, publisher, sockets


@pytest.mark.parametrize(("codec", "count"), [("jpeg", 1), ("h264", 1), ("jpeg", 400), ("h264", 70)])
def test_a_waiting_subscriber_gets_a_whole_burst_even_if_it_reads_afterwards(codec, count, tmp_path):
    endpoint, splats = free_endpoint(), random_splats(40_000, degree=1)
    with stream.Subscriber(endpoint, codec=codec) as subscriber:
        with stream.Publisher(endpoint) as sender:
            sender.send_status(fps=30, generator="patch", prompt="a «quiet» lake")
            send(sender, range(count))
            sender.send_splats(splats)
        *frames, received = subscriber
    assert [(frame.index, frame.time) for frame in frames] == [(i, i / 30) for i in range(count)]
    assert min(psnr(frame.image, picture(frame.index)) for frame in frames) > 28
    np.testing.assert_array_equal(frames[-1].camera.rotation, camera(count - 1).rotation)
    np.testing.assert_array_equal(frames[-1].camera.position, camera(count - 1).position)
    assert subscriber.status.prompt == "a «quiet» lake"
    received.save(tmp_path / "world.ply")
    assert (tmp_path / "world.ply").read_bytes() == splats[splats.importance_order()].to_ply()


def test_a_bare_socket_gets_three_parts_a_frame_and_the_end():
    endpoint = free_endpoint()
    with bare_socket(endpoint, "jpeg") as jpeg, bare_socket(endpoint, "") as everything:
        with stream.Publisher(endpoint) as sender:
            send(sender, range(3))
            sender.send_splats(random_splats(5))
        for index in range(3):
            topic, header, data = jpeg.recv_multipart()
            assert (topic, json.loads(header)["index"], json.loads(header)["time"]) == (b"jpeg", index, index / 30)
            assert psnr(pictures.decode_jpeg(data), picture(index)) > 35
        assert not jpeg.poll(50)
        topics = list(iter(lambda: everything.recv_multipart()[0], b"end"))
    assert [topic for topic in topics if topic != b"status"] == [b"pose", b"h264", b"jpeg"] * 3 + [b"splats"]


@pytest.mark.parametrize("codec", ["jpeg", "h264"])
def test_a_late_joiner_gets_the_present_world_while_the_publisher_is_idle(codec):
    mask = np.random.default_rng(0).random((64, 128)) > 0.5
    with stream.Publisher(ANY_PORT) as sender:
        image = picture(7)
        sender.send_frame(7, 1.5, image, camera(), mask)
        image[:] = 0  # the caller's buffer is its own again
        sender.send_splats(random_splats(10))
        sender.send_splats(random_splats(20_000))
        with stream.Subscriber(sender.endpoint, codec=codec, observed=True, timeout=20) as subscriber:
            frame, splats = next(subscriber), next(subscriber)
            assert (frame.index, len(splats)) == (7, 20_000)
            assert psnr(frame.image, picture(7)) > 35
            np.testing.assert_array_equal(frame.observed, mask)
            send(sender, [8, 9])
            sender.send_splats(random_splats(0))
            assert [next(subscriber).index, next(subscriber).index, len(next(subscriber))] == [8, 9, 0]


def test_only_wanted_topics_are_encoded_and_each_frame_once(monkeypatch):
    encoded = []
    monkeypatch.setattr(publisher, "encode_jpeg", lambda image: encoded.append(1) or pictures.encode_jpeg(image))
    monkeypatch.setattr(publisher, "H264Encoder", None)
    with stream.Publisher(ANY_PORT) as sender:
        send(sender, range(3))
        assert not encoded
        with (
            bare_socket(sender.endpoint, "jpeg", "status") as one,
            bare_socket(sender.endpoint, "jpeg", "status") as two,
        ):
            one.recv_multipart(), two.recv_multipart()
            send(sender, range(5))
            assert len(encoded) == 5


def test_a_stalled_subscriber_takes_nothing_from_the_others(monkeypatch):
    monkeypatch.setattr(publisher, "_LINGER_LOCAL", 1.0)
    endpoint, count, image = free_endpoint(), sockets.QUEUE + 150, noise(256)
    with stalled_socket(endpoint, "jpeg"), stream.Subscriber(endpoint) as healthy:
        indices = in_thread(lambda: [frame.index for frame in healthy])
        with stream.Publisher(endpoint) as sender:
            for index in range(count):
                sender.send_frame(index, 0, image, camera())
        assert indices.result(30) == list(range(count))


def test_newest_skips_what_queued_up():
    endpoint = free_endpoint()
    with (
        stream.Subscriber(endpoint, newest=True) as jpeg,
        stream.Subscriber(endpoint, newest=True, codec="h264") as h264,
    ):
        with stream.Publisher(endpoint) as sender:
            sender.send_splats(random_splats(3))
            send(sender, range(40))
        time.sleep(0.2)
        for subscriber in (jpeg, h264):
            splats, frame = subscriber
            assert (len(splats), frame.index) == (3, 39)
            assert psnr(frame.image, picture(39)) > 28


def test_a_failed_run_raises_in_the_subscriber_after_its_frames():
    endpoint = free_endpoint()
    with stream.Subscriber(endpoint) as subscriber:
        with pytest.raises(InputError), stream.Publisher(endpoint) as sender:
            send(sender, [0])
            raise InputError("walk\udcff.mp4: the file\nis cut short")
        assert next(subscriber).index == 0
        with pytest.raises(StreamError, match=r"the run failed: walk\?.mp4: the file is cut short$"):
            next(subscriber)


DYING_PUBLISHER = """
import os, sys
from tests.stream.helpers import send, stream
publisher = stream.Publisher(sys.argv[1])
publisher.wait_for_subscriber()
send(publisher, range(3))
input()
print("torch" in sys.modules or "numba" in sys.modules, flush=True)
os._exit(1)
"""


def test_a_killed_publisher_may_come_back_and_otherwise_is_an_error(pytestconfig):
    endpoint = free_endpoint()
    command = [sys.executable, "-c", DYING_PUBLISHER, endpoint]
    with stream.Subscriber(endpoint, codec="h264", patience=0.3) as subscriber:
        with subprocess.Popen(
            command, cwd=pytestconfig.rootpath, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as child:
            assert [next(subscriber).index for _ in range(3)] == [0, 1, 2]
            assert child.communicate(b"\n")[0].strip() == b"False"
        with pytest.raises(StreamError, match="went away"):
            next(subscriber)
        with stream.Publisher(endpoint) as sender:
            send(sender, range(2), width=64)
        assert [(frame.index, frame.image.shape) for frame in subscriber] == [(0, (32, 64, 3)), (1, (32, 64, 3))]


def test_a_forgotten_subscriber_is_collected_without_a_hang():
    subscriber = stream.Subscriber(free_endpoint())
    subscriber.cycle, socket = subscriber, weakref.ref(subscriber._receiver.link.broadcast)
    del subscriber
    in_thread(gc.collect).result(20)
    assert socket() is None or socket().closed


def test_polling():
    endpoint = free_endpoint()
    with stream.Subscriber(endpoint) as subscriber:
        assert (subscriber.poll(), subscriber.ended) == (None, False)
        with stream.Publisher(endpoint) as sender:
            send(sender, [5])
        assert (subscriber.poll(20).index, subscriber.poll(20), subscriber.ended) == (5, None, True)


def test_timeout():
    with (
        stream.Subscriber(free_endpoint(), timeout=0.1) as subscriber,
        pytest.raises(StreamError, match="nothing came"),
    ):
        next(subscriber)


def test_asyncio_subscriber_loses_nothing_to_a_cancelled_wait():
    endpoint = free_endpoint()

    def publish():
        with stream.Publisher(endpoint) as sender:
            send(sender, range(5))
            sender.send_splats(random_splats(9))

    async def main():
        async with stream.AsyncSubscriber(endpoint) as idle:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(idle), 0.05)
        async with stream.AsyncSubscriber(endpoint) as subscriber:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(subscriber), 0.05)
            await asyncio.to_thread(publish)
            return [message async for message in subscriber]

    messages = asyncio.run(main())
    assert [frame.index for frame in frames_in(messages)] == list(range(5))
    assert len(messages[-1]) == 9


@pytest.mark.parametrize("image", [np.zeros((4, 8), np.uint8), np.zeros((4, 8, 3)), np.zeros((2, 20000, 3), np.uint8)])
def test_unusable_frames_are_refused(image, monkeypatch):
    monkeypatch.setattr(publisher, "_GRACE", 0)
    with stream.Publisher(ANY_PORT) as sender, pytest.raises(InputError, match="uint8"):
        sender.send_frame(0, 0, image, camera())
