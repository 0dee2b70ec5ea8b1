"""Gaps, damage and nonsense, from a scripted publisher or a rude client of our own."""

import json
from contextlib import contextmanager

import av
import msgspec
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from tests.scenes import psnr
from tests.stream.helpers import (
    ANY_PORT,
    bare_socket,
    camera,
    free_endpoint,
    in_thread,
    noise,
    picture,
    random_splats,
    send,
)
from world360 import stream
from world360.errors import StreamError
from world360.stream import link, messages, pictures, publisher, sockets
from world360.stream.chunks import read_chunk, split_splats
from world360.stream.endpoints import Endpoint
from world360.stream.messages import ChunkHeader, End, FrameHeader, MalformedMessage, Packet, Pose, Status


def frame(topic, sequence, payload, key=True):
    facts = {"index": sequence, "time": 0, "sent": 0, "width": 128, "height": 64, "camera": Pose.of(camera())}
    return Packet(topic, FrameHeader(run="r", sequence=sequence, key=key, **facts), payload).parts()


END = Packet("end", End(run="r", frames=0)).parts()


@contextmanager
def scripted(**options):
    """A subscriber, and the two sockets of a publisher that sends what the test says."""
    endpoint, context = free_endpoint(), zmq.Context()
    broadcast, requests = context.socket(zmq.XPUB), context.socket(zmq.ROUTER)
    broadcast.rcvtimeo = requests.rcvtimeo = 20000
    broadcast.bind(endpoint)
    requests.bind(str(Endpoint.parse(endpoint).requests))
    try:
        with stream.Subscriber(endpoint, timeout=20, **options) as subscriber:
            while broadcast.recv() != b"\x01status":
                pass
            yield subscriber, broadcast, requests
    finally:
        context.destroy(0)


def test_no_topic_begins_with_another():
    assert not [(a, b) for a in messages.HEADERS for b in messages.HEADERS if a != b and a.startswith(b)]


def test_the_protocol_page_names_every_topic_and_field(pytestconfig):
    page = (pytestconfig.rootpath / "docs/protocol.md").read_text(encoding="utf-8")
    fields = {name for kind in (*messages.HEADERS.values(), Pose) for name in kind.__struct_fields__}
    assert [name for name in {*messages.HEADERS, *fields} if f"`{name}`" not in page] == []


JSON = st.recursive(st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=5)


@given(st.lists(st.binary(max_size=30), max_size=4), st.sampled_from(FrameHeader.__struct_fields__), JSON)
def test_any_bytes_parse_or_are_called_malformed(parts, name, value):
    topic, header, payload = frame("jpeg", 0, b"")
    for candidate in (parts, [topic, json.dumps(json.loads(header) | {name: value}).encode(), payload]):
        try:
            packet = Packet.parse(candidate)
        except MalformedMessage:
            continue
        assert Packet.parse(packet.parts()) == packet


@pytest.mark.parametrize("fault", ["lost", "damaged"])
def test_h264_resumes_at_a_keyframe_and_never_shows_damage(fault):
    encoder = pictures.H264Encoder((128, 64), 30)
    with scripted(codec="h264") as (subscriber, broadcast, _):
        for index in range(12):
            payload, key = encoder.encode(picture(3 * index), key=index == 8)
            if index != 3:
                broadcast.send_multipart(frame("h264", index, payload, key))
            elif fault == "damaged":
                broadcast.send_multipart(frame("h264", index, b"no video", key))
        broadcast.send_multipart(END)
        frames = list(subscriber)
    assert [frame.index for frame in frames] == [0, 1, 2, 8, 9, 10, 11]
    assert min(psnr(frame.image, picture(3 * frame.index)) for frame in frames) > 28


def test_h264_declares_its_colours():
    flat = np.full((64, 128, 3), (20, 200, 60), np.uint8)
    (decoded,) = av.CodecContext.create("h264", "r").decode(
        av.Packet(pictures.H264Encoder((128, 64), 30).encode(flat)[0])
    )
    assert (decoded.colorspace, decoded.color_range) == (6, 1)  # BT.601, limited
    assert np.abs(decoded.to_ndarray(format="rgb24").astype(int) - flat).max() <= 3


def test_h264_of_an_odd_size_is_called_malformed():
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.options = 33, 17, "yuv444p", {"tune": "zerolatency"}
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(np.zeros((17, 33, 3), np.uint8)))
    with pytest.raises(messages.MalformedMessage, match="33×17"):
        pictures.H264Decoder().decode(bytes(packet))


def test_malformed_messages_are_skipped(caplog):
    jpeg = pictures.encode_jpeg(picture(0))
    size_at = jpeg.index(b"\xff\xc0") + 5
    bomb = jpeg[:size_at] + b"\xf0\x00\xf0\x00" + jpeg[size_at + 4 :]
    chunk = ChunkHeader(run="r", version=1, chunk=0, chunks=1, count=5)
    nonsense = [
        [b"jpeg"],
        [b"jpeg", b"{", b""],
        [b"jpeg", b"[" * 50_000, b""],
        [b"jpeg\xff", b"{}", b""],
        [b"status", b'{"protocol": 1, "run": 5}', b""],
        frame("jpeg", 0, b""),
        frame("jpeg", 1, bomb),
        Packet("splats", chunk, b"ply\nnot really").parts(),
    ]
    with scripted() as (subscriber, broadcast, _):
        for parts in [*nonsense, frame("jpeg", 2, jpeg), END]:
            broadcast.send_multipart(parts)
        assert [message.index for message in subscriber] == [2]
    assert caplog.text.count("skipped a malformed message") == len(nonsense)


def test_a_subscriber_recovers_from_an_oversized_message(monkeypatch):
    monkeypatch.setattr(link, "MAX_PAYLOAD", 100_000)
    with scripted() as (subscriber, broadcast, _):
        received = in_thread(next, subscriber)
        broadcast.send_multipart(frame("jpeg", 0, bytes(200_000)))
        while broadcast.recv() != b"\x01status":
            pass
        broadcast.send_multipart(frame("jpeg", 1, pictures.encode_jpeg(picture(1))))
        assert received.result(20).index == 1


def test_another_protocol_version_is_named():
    with scripted() as (subscriber, broadcast, _):
        broadcast.send_multipart([b"status", b'{"protocol": 2, "everything": "else"}', b""])
        with pytest.raises(StreamError, match="protocol 2 is not 1"):
            next(subscriber)


def test_lost_splat_chunks_are_fetched_again():
    splats = random_splats(40_000)
    chunks = [
        Packet("splats", ChunkHeader(run="r", version=1, chunk=index, chunks=3, count=40_000), payload).parts()
        for index, payload in enumerate(split_splats(splats))
    ]
    with scripted() as (subscriber, broadcast, requests):
        received = in_thread(next, subscriber)
        for parts in (chunks[0], chunks[2], Packet("status", Status(run="r", splats_version=1)).parts()):
            broadcast.send_multipart(parts)
        client, _ = requests.recv_multipart()
        assert messages.parse_snapshot_request(requests.recv_multipart()[1:]) == ["splats"]
        for parts in chunks:
            requests.send_multipart([client, *parts])
        np.testing.assert_array_equal(received.result(20).means, splats.means[splats.importance_order()])


def test_chunks_are_few_the_most_important_first_and_without_padding():
    splats = random_splats(1_100_000)
    chunks = split_splats(splats)
    assert len(chunks) == messages.MAX_CHUNKS
    np.testing.assert_array_equal(read_chunk(chunks[0]).means[:99], splats.means[splats.importance_order()[:99]])
    assert read_chunk(split_splats(random_splats(9, degree=1).with_degree(3))[0]).degree == 1


def test_a_subscriber_whose_queue_overflowed_still_hears_the_end(monkeypatch):
    monkeypatch.setattr(sockets, "QUEUE", 4)
    monkeypatch.setattr(publisher, "_LINGER_LOCAL", 0.3)
    monkeypatch.setattr(
        zmq.Context, "socket", lambda *a, make=zmq.Context.socket, **k: _with_small_queue(make(*a, **k))
    )
    endpoint, image = free_endpoint(), noise(1024)
    with stream.Subscriber(endpoint, timeout=20) as subscriber:
        with stream.Publisher(endpoint) as sender:
            for index in range(60):
                sender.send_frame(index, 0, image, camera())
        assert 0 < len(list(subscriber)) < 60


def _with_small_queue(socket):
    socket.rcvhwm = 4
    return socket


def test_bad_requests_get_an_answer_and_harm_no_one():
    with stream.Publisher(ANY_PORT) as sender:
        send(sender, [0])
        requests = str(Endpoint.parse(sender.endpoint).requests)
        with bare_socket(requests, kind=zmq.DEALER) as greedy, bare_socket(sender.endpoint, kind=zmq.XSUB) as odd:
            greedy.send(bytes(2 * messages.MAX_REQUEST))
            odd.send_multipart([b"\x07?", b"", b"\x01"])
            with bare_socket(requests, kind=zmq.DEALER) as rude:
                for parts in ([b"?"], [b"snapshot", b"\xff"], [b"snapshot", b'{"protocol": 9}'], [b"snapshot"] * 5):
                    rude.send_multipart(parts)
                    topic, header, _ = rude.recv_multipart()
                    assert topic == b"done"
                    assert msgspec.json.decode(header)["error"]
            with stream.Subscriber(sender.endpoint, timeout=20) as subscriber:
                assert next(subscriber).index == 0
