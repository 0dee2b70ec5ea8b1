"""The example clients, run against a real publisher and a real bridge."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tests.scenes import psnr
from tests.stream.helpers import ANY_PORT, free_endpoint, picture, random_splats, send, wait_until
from world360 import stream
from world360.native.splats import Splats
from world360.stream.pictures import encode_jpeg

EXAMPLES = Path(__file__).parents[2] / "examples"
STAND_INS = Path(__file__).with_name("stand_ins")
PROTOCOL_CODE = [EXAMPLES / "unity/Runtime" / name for name in ("ZmtpConnection.cs", "World360Client.cs")]


def program(name, package):
    return shutil.which(name) or pytest.skip(f"needs {name}, from the package {package}")


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def compiled(folder, *sources):
    subprocess.run([program("mcs", "mono-mcs"), "-warnaserror", f"-out:{folder}/client.exe", *sources], check=True)
    return "mono", folder / "client.exe"


def publish_to(child, endpoint):
    """A short run, once the client is waiting."""
    with stream.Publisher(endpoint) as publisher:
        publisher.wait_for_subscriber()
        send(publisher, range(5))
        publisher.send_splats(random_splats(20_000))
    output = child.communicate(timeout=30)[0]
    assert child.returncode == 0
    return output


def assert_holds_the_run(folder):
    pictures = [np.asarray(PIL.Image.open(path)) for path in sorted(folder.glob("*.jpg"))]
    assert [psnr(image, picture(index)) > 35 for index, image in enumerate(pictures)] == [True] * 5
    assert [len(Splats.load(path)) for path in sorted(folder.glob("*.ply"))] == [16384, 20_000 - 16384]


def test_pyzmq_client(tmp_path):
    endpoint = free_endpoint()
    with running(sys.executable, EXAMPLES / "pyzmq_client.py", endpoint, tmp_path) as child:
        publish_to(child, endpoint)
    assert_holds_the_run(tmp_path)


def test_csharp_client_waits_for_the_publisher(tmp_path):
    client, endpoint = compiled(tmp_path, EXAMPLES / "csharp/SaveStream.cs", *PROTOCOL_CODE), free_endpoint()
    with running(*client, "127.0.0.1", endpoint.rpartition(":")[2], tmp_path) as child:
        lines = publish_to(child, endpoint).splitlines()
    assert_holds_the_run(tmp_path)
    assert [json.loads(line[5:])["index"] for line in lines if line.startswith("jpeg")] == list(range(5))


def test_unity_component_joins_late_and_leaves_nothing_behind_on_stop(tmp_path):
    player = compiled(
        tmp_path, STAND_INS / "UnityStandIn.cs", EXAMPLES / "unity/Runtime/World360Sky.cs", *PROTOCOL_CODE
    )
    with stream.Publisher(ANY_PORT) as publisher:
        send(publisher, [0])
        with running(*player, publisher.endpoint.rpartition(":")[2]) as child:
            lines = child.communicate(timeout=30)[0].splitlines()
    assert lines == [f"{len(encode_jpeg(picture(0)))} bytes, thread False, objects 0, sky False"] * 3


def test_gdscript_client_gets_pictures_of_its_size_and_reconnects(tmp_path):
    godot = program("godot3-server", "godot3-server")
    shutil.copy(EXAMPLES / "godot/world360_client.gd", tmp_path)
    shutil.copy(STAND_INS / "godot3_runner.gd", tmp_path)
    (tmp_path / "project.godot").touch()
    with stream.Publisher(ANY_PORT) as publisher, stream.Bridge(publisher.endpoint, port=0) as bridge:
        url = f"ws://127.0.0.1:{bridge.port}/ws?width=64"
        environment = os.environ | {"BRIDGE_URL": url, "OUTPUT": str(tmp_path), "HOME": str(tmp_path)}
        with running(godot, "--path", tmp_path, "-s", "godot3_runner.gd", env=environment) as child:
            send(publisher, [0])
            wait_until((tmp_path / "0.png").exists)
            bridge.close()
            send(publisher, [9])
            with stream.Bridge(publisher.endpoint, port=bridge.port):
                wait_until((tmp_path / "9.png").exists)
                publisher.close()
                assert child.wait(30) == 0
    assert psnr(np.asarray(PIL.Image.open(tmp_path / "9.png")), picture(9, 64)) > 30
