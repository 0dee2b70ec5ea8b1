"""The bridge, as a program sees it. Its rules for other addresses are tested on loopback too."""

import asyncio
import http.client
import json
import ssl
from contextlib import closing

import aiohttp
import numpy as np
import pytest
from msgspec.structs import replace

from tests.scenes import psnr
from tests.stream.helpers import ANY_PORT, camera, connected, free_endpoint, picture, random_splats, receive, send
from world360 import stream
from world360.errors import StreamError
from world360.native.splats import Splats
from world360.stream import bridge as bridge_module
from world360.stream import pictures, relay
from world360.stream.access import Access
from world360.stream.messages import ChunkHeader, End, FrameHeader, Packet, Pose
from world360.stream.outbox import Outbox


def get(bridge, path, tls=None, **headers):
    address = "127.0.0.1", bridge.port
    connection = http.client.HTTPSConnection(*address, context=tls) if tls else http.client.HTTPConnection(*address)
    with closing(connection):
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


@pytest.fixture
def bridge(tmp_path):
    (tmp_path / "world").mkdir()
    (tmp_path / "secret.txt").write_text("secret")
    (tmp_path / "world/notes.txt").write_text("secret")
    (tmp_path / "world/panorama.mp4").write_bytes(bytes(range(100)))
    with stream.Bridge(free_endpoint(), folder=tmp_path / "world", port=0) as bridge:
        yield bridge


def test_it_serves_the_page_and_parts_of_a_video(bridge):
    page = get(bridge, "/")
    assert b"<canvas" in page.body
    assert "script-src 'self'" in page.headers["Content-Security-Policy"]
    assert get(bridge, "/vendor/three.js").headers["Content-Type"].startswith("text/javascript")
    assert get(bridge, "/world/panorama.mp4", Range="bytes=10-12").body == bytes([10, 11, 12])


def test_it_serves_nothing_else(bridge, tmp_path):
    try:
        (tmp_path / "world/splats.ply").symlink_to(tmp_path / "secret.txt")
    except OSError:
        pytest.skip("this account cannot make links")
    paths = [
        "notes.txt",
        "splats.ply",
        "../secret.txt",
        "..%2fsecret.txt",
        "%2e%2e/secret.txt",
        "..\\secret.txt",
        "%00",
    ]
    for path in [
        *(f"/world/{path}" for path in paths),
        "/../bridge.py",
        "/vendor/..%2f..%2fkeys.py",
        f"/{tmp_path}/secret.txt",
    ]:
        assert get(bridge, path).status == 404, path
    assert json.loads(get(bridge, "/files.json").body) == ["panorama.mp4"]


def test_host_and_origin_are_checked(bridge):
    own = f"localhost:{bridge.port}"
    assert get(bridge, "/", Host=own, Origin=f"http://{own}").status == 200
    for host in ("rebound.example", "localhost.example:80", "192.0.2.7", "[", "localhost:port"):
        assert get(bridge, "/files.json", Host=host).status in (400, 403), host
    for origin in ("http://other.example", "null", "http://localhost:1"):
        assert get(bridge, "/files.json", Host=own, Origin=origin).status == 403

    async def from_another_page():
        async with connected(bridge.port, "", origin="http://other.example"):
            pass

    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        asyncio.run(from_another_page())


def test_off_loopback_it_has_https_and_needs_its_token(monkeypatch):
    listen = bridge_module._listen
    monkeypatch.setattr(bridge_module, "_listen", lambda host, port: listen("127.0.0.1", port))
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with stream.Bridge(free_endpoint(), host="192.0.2.7", port=0) as bridge:
        address, _, token = bridge.urls[0].partition("?token=")
        assert address == f"https://192.0.2.7:{bridge.port}/"
        assert len(token) == 12
        assert token != Access.for_host("192.0.2.7").token
        for path in ("/", "/main.js", "/files.json", "/ws", "/?token=", "/?token=%FF%C3%A9", f"/?token={token[:-1]}"):
            assert get(bridge, path, tls).status == 403
        assert get(bridge, f"/files.json?token={token}", tls, Host="rebound.example").status == 403
        assert get(bridge, f"/files.json?token={token}", tls, Host="192.0.2.7").status == 200
        entry = get(bridge, f"/?token={token}&width=512", tls)
        assert entry.headers["Location"] == "/?width=512"
        assert {"HttpOnly", "Secure"} <= set(entry.headers["Set-Cookie"].split("; "))
        assert get(bridge, "/", tls, Cookie=entry.headers["Set-Cookie"].partition(";")[0]).status == 200


def test_unusable_options(bridge, tmp_path):
    for options, cause in [
        ({"port": bridge.port}, "choose another"),
        ({"port": 99999}, "choose another"),
        ({"port": 0, "token": "a b"}, "a token is"),
        ({"port": 0, "certificate": tmp_path / "secret.txt"}, "not a PEM file"),
    ]:
        with pytest.raises(StreamError, match=cause):
            stream.Bridge(free_endpoint(), **options)
    for query in ("width=0", "fps=nan", "video=gif", "colour=blue"):
        assert get(bridge, f"/ws?{query}").status == 400


def test_clients_choose_their_size_and_forms_and_share_the_work(monkeypatch):
    shrunk, splats = [], random_splats(100)
    monkeypatch.setattr(relay, "shrink_jpeg", lambda *given: shrunk.append(1) or pictures.shrink_jpeg(*given))

    async def main(publisher, bridge):
        async with (
            connected(bridge.port, "width=64&splats=spz") as one,
            connected(bridge.port, "width=64&splats=ply&mask=true") as two,
            connected(bridge.port, "width=4096") as whole,
        ):
            await one.send_str("nonsense")
            for socket, width in ((one, 64), (two, 64), (whole, 128)):
                header, jpeg = await receive(socket, "jpeg")
                assert (header["index"], header["width"], header["camera"]["fov_x"]) == (4, width, 70)
                assert psnr(pictures.decode_jpeg(jpeg), picture(4, width)) > 30
            expected = splats.means[splats.importance_order()]
            np.testing.assert_allclose(Splats.from_spz((await receive(one, "splats"))[1]).means, expected, atol=1e-3)
            np.testing.assert_array_equal(Splats.from_ply((await receive(two, "splats"))[1]).means, expected)
            await two.send_bytes(bytes(100_000))  # too large: it alone is cut off
            await asyncio.to_thread(publisher.close, "out of disk")
            assert (await receive(whole, "end"))[0]["error"] == "out of disk"

    with stream.Publisher(ANY_PORT) as publisher, stream.Bridge(publisher.endpoint, port=0) as bridge:
        send(publisher, [4])
        publisher.send_splats(splats)
        asyncio.run(main(publisher, bridge))
    assert len(shrunk) == 1


def test_a_refused_key_closes_the_socket_with_the_cause(tmp_path):
    async def main(bridge):
        async with connected(bridge.port, "") as socket:
            return await socket.receive(timeout=20)

    stream.make_keys(tmp_path)
    with stream.Publisher(ANY_PORT, keys=tmp_path) as publisher:
        (late,) = stream.make_keys(tmp_path, ["late"])
        with stream.Bridge(publisher.endpoint, port=0, keys=late) as bridge:
            assert "does not allow this client's key" in asyncio.run(main(bridge)).extra


FRAME = FrameHeader(run="r", sequence=0, index=0, time=0, sent=0, width=2, height=2, camera=Pose.of(camera()))


def drained(outbox, packets):
    async def main():
        for packet in [*packets, Packet("end", End(run="r", frames=0))]:
            outbox.put(packet)
        taken = []
        while (packet := await outbox.get()).topic != "end":
            taken.append(packet.header)
        return taken

    return asyncio.run(main())


def test_a_stalled_client_keeps_only_the_newest_picture_and_splats():
    frames = [Packet("jpeg", replace(FRAME, index=index)) for index in range(500)]
    chunks = [
        Packet("splats", ChunkHeader(run="r", version=version, chunk=chunk, chunks=2, count=9))
        for version in (1, 2, 3)
        for chunk in (0, 1)
    ]
    assert drained(Outbox(), chunks + frames) == [packet.header for packet in (frames[-1], *chunks[-2:])]


def test_a_stalled_h264_client_resumes_at_a_keyframe():
    frames = [Packet("h264", replace(FRAME, index=index, key=index % 30 == 0)) for index in range(95)]
    assert [header.index for header in drained(Outbox(), frames)] == [90, 91, 92, 93, 94]


def test_the_rate_is_limited_but_the_last_picture_still_comes():
    async def main():
        outbox = Outbox(fps=0.01)
        outbox.put(Packet("jpeg", FRAME))
        await outbox.get()
        outbox.put(Packet("jpeg", replace(FRAME, index=1)))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(outbox.get(), 0.05)
        outbox.put(Packet("end", End(run="r", frames=2)))
        assert (await outbox.get()).header.index == 1

    asyncio.run(main())
