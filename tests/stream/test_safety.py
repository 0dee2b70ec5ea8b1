"""Endpoints and keys. Addresses other than loopback are refused before any socket exists."""

import json
import os
import re

import pytest
import zmq

from tests.stream.helpers import ANY_PORT, bare_socket, free_endpoint, random_splats, send
from world360 import stream
from world360.engine.cli import main
from world360.errors import OutputError, StreamError
from world360.stream.endpoints import Endpoint
from world360.stream.messages import snapshot_request


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.7", "eth0", "localhost.example", "127.example"])
def test_other_addresses_need_keys_or_the_flag(host, monkeypatch):
    monkeypatch.setattr(zmq, "Context", None)
    with pytest.raises(StreamError, match=r"--keys .* or --insecure$"):
        stream.Publisher(f"tcp://{host}:5360")


@pytest.mark.parametrize("text", ["", "5360", "127.0.0.1:5360", "ipc://x", "tcp://127.0.0.1", "tcp://127.0.0.1:65535"])
@pytest.mark.parametrize("side", ["Publisher", "Subscriber", "Bridge"])
def test_bad_endpoints(text, side):
    with pytest.raises(StreamError, match="not an endpoint"):
        getattr(stream, side)(text)


@pytest.mark.parametrize("taken", [0, 1])
def test_a_busy_port_is_named_and_the_other_is_left_free(taken):
    endpoint = Endpoint.parse(free_endpoint())
    busy = str([endpoint, endpoint.requests][taken])
    with zmq.Context() as context, context.socket(zmq.PUB) as squatter:
        squatter.bind(busy)
        with pytest.raises(StreamError, match=f"^{re.escape(busy)}: the port is in use"):
            stream.Publisher(str(endpoint))
    stream.Publisher(f"tcp://localhost:{endpoint.port}").close()


def test_only_listed_clients_get_anything(tmp_path):
    allowed, revoked = stream.make_keys(tmp_path / "keys", ["quest", "laptop"])
    (stranger,) = stream.make_keys(tmp_path / "other")
    server_file = tmp_path / "keys/server.json"
    server = json.loads(server_file.read_text())
    del server["clients"]["laptop"]
    server_file.write_text(json.dumps(server, indent=1), encoding="utf-8-sig")  # as Notepad may save it
    keys = json.loads(revoked.read_text())
    curve = {f"curve_{name.replace('_', '')}": key.encode() for name, key in keys.items()}

    with stream.Publisher(ANY_PORT, keys=tmp_path / "keys") as publisher:
        endpoint, requests = publisher.endpoint, str(Endpoint.parse(publisher.endpoint).requests)
        with (
            bare_socket(endpoint, "") as plain,
            bare_socket(endpoint, "", **curve) as unlisted,
            bare_socket(requests, kind=zmq.DEALER, **curve) as asking,
            stream.Subscriber(endpoint, keys=allowed, timeout=20) as subscriber,
        ):
            asking.send_multipart(snapshot_request(["status", "jpeg", "splats"]), zmq.NOBLOCK)
            send(publisher, [0])
            publisher.send_splats(random_splats(4))
            assert (next(subscriber).index, len(next(subscriber))) == (0, 4)
            for keys, cause in [(revoked, "does not allow"), (stranger, "are the keys its own"), (None, "keys")]:
                with (
                    stream.Subscriber(endpoint, keys=keys, patience=0.3) as refused,
                    pytest.raises(StreamError, match=cause),
                ):
                    next(refused)
            assert [socket.poll(0) for socket in (plain, unlisted, asking)] == [0, 0, 0]


def test_the_keys_command_adds_clients_and_replaces_nothing(tmp_path, capsys):
    assert main(["keys", str(tmp_path)]) == 0
    first = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert main(["keys", str(tmp_path), "quest"]) == 0
    assert main(["keys", str(tmp_path), "new", "Quest"]) == 2
    assert "has keys already" in capsys.readouterr().err
    server = json.loads((tmp_path / "server.json").read_text())
    assert list(server["clients"]) == ["client", "quest"]
    assert server["secret_key"] == json.loads(first["server.json"])["secret_key"]
    assert (tmp_path / "client.json").read_text() == first["client.json"]
    if os.name == "posix":
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_the_keys_command_removes_only_the_named_clients(tmp_path, capsys):
    stream.make_keys(tmp_path, ["quest", "laptop"])
    before = json.loads((tmp_path / "server.json").read_text())
    assert main(["keys", str(tmp_path), "--remove", "quest", "server"]) == 2
    assert "no client 'server', only quest, laptop" in capsys.readouterr().err
    assert main(["keys", str(tmp_path), "--remove", "laptop"]) == 0
    del before["clients"]["laptop"]
    assert json.loads((tmp_path / "server.json").read_text()) == before
    assert {path.name for path in tmp_path.iterdir()} == {"server.json", "quest.json"}


@pytest.mark.parametrize("name", ["../up", "Server", "", "a/b"])
def test_bad_client_names(name, tmp_path):
    with pytest.raises(OutputError, match="not a client name"):
        stream.make_keys(tmp_path / "keys", [name])
    assert not list(tmp_path.iterdir())


def test_the_wrong_key_file_is_named(tmp_path):
    (client,) = stream.make_keys(tmp_path)
    with pytest.raises(StreamError, match=r"client\.json: not a server's key file"):
        stream.Publisher(ANY_PORT, keys=client)
    with pytest.raises(StreamError, match=r"server\.json: not a client's key file"):
        stream.Subscriber(free_endpoint(), keys=tmp_path / "server.json")
    with pytest.raises(StreamError, match="missing: "):
        stream.Publisher(ANY_PORT, keys=tmp_path / "missing")
