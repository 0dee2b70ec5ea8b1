"""The page in headless Chromium, judged by its pixels. Set WORLD360_SCREENSHOTS to a folder to keep them."""

import filecmp
import io
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tests.stream.helpers import ANY_PORT, free_endpoint, wait_until
from tests.stream.worlds import (
    BLUE,
    CAMERA,
    GREEN,
    GREY,
    RED,
    YELLOW,
    left_half,
    quadrant_splats,
    quadrants,
    write_world,
)
from world360 import stream
from world360.stream.bridge import VIEWER

playwright = pytest.importorskip("playwright.sync_api")

RECIPE = Path(__file__).parents[2] / "viewer"
WIDTH, HEIGHT = 480, 360
PROBES = [(-45, -30), (45, -30), (-45, 30), (45, 30)]  # pixels from the centre, in the order of `quadrants`
PANORAMA, WALL, OTHER = (RED, GREEN, BLUE, YELLOW), (YELLOW, BLUE, GREEN, RED), (GREEN, RED, YELLOW, BLUE)
MARKUP = '<img src=x onerror="document.body.remove()"> & <b>a lake</b>'
PATIENCE = 90  # seconds; the pictures are drawn on the CPU


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=path, args=["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        )


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    images = [quadrants(PANORAMA)] * 10 + [quadrants(OTHER)] * 10
    return write_world(tmp_path_factory.mktemp("world"), images, prompt=MARKUP)


@contextmanager
def opened(browser, url, script=None, **options):
    """A page that must raise no error and ask for nothing from elsewhere."""
    with browser.new_context(
        viewport={"width": WIDTH, "height": HEIGHT}, ignore_https_errors=True, **options
    ) as context:
        page, errors, origin = context.new_page(), [], url.rpartition("/")[0]
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: origin in request.url or errors.append(request.url))
        if script:
            page.add_init_script(script)
        page.goto(url)
        yield page
        assert not errors


@contextmanager
def viewing(browser, folder, script=None, **options):
    with (
        stream.Bridge(free_endpoint(), folder=folder, port=0, https=True, token="open-sesame") as bridge,
        opened(browser, bridge.urls[0], script, **options) as page,
    ):
        page.wait_for_selector("#notice", state="hidden")
        yield page


def sees(page, colours, name, probes=PROBES, centre=(WIDTH // 2, HEIGHT // 2)):
    """Wait until the probes have these colours."""
    found = None

    def matches():
        nonlocal found
        png = page.screenshot()
        if folder := os.environ.get("WORLD360_SCREENSHOTS"):
            Path(folder, f"{name}.png").write_bytes(png)
        image = np.asarray(PIL.Image.open(io.BytesIO(png)).convert("RGB"), int)
        found = np.array([image[centre[1] + y, centre[0] + x] for x, y in probes])
        return np.abs(found - colours).max() <= 12

    try:
        wait_until(matches, PATIENCE)
    except AssertionError:
        pytest.fail(f"{name}: expected {colours}, and saw {found.tolist()}")


def marked(colour):
    """As shading.js tints what is invented."""
    tint = np.array([0.13, 0.04, 0.30]) + np.array([0.73, 0.64, 0.70]) * np.dot(colour, [0.299, 0.587, 0.114]) / 255
    return tuple(0.12 * np.array(colour) + 0.88 * 255 * tint)


def right_half_marked(colours):
    return [marked(colour) if index % 2 else colour for index, colour in enumerate(colours)]


def pause_at(page, fraction):
    page.evaluate("document.querySelector('video').pause()")
    page.locator("#seek").fill(str(fraction))
    page.locator("#seek").blur()


def test_a_video_plays_upright_with_its_sound_and_its_prompt_as_text(browser, world):
    with viewing(browser, world) as page:
        assert "token" not in page.url
        assert page.text_content("#prompt") == MARKUP
        page.click("#sound")
        video = page.locator("video")
        wait_until(lambda: video.evaluate("it => !it.muted && !it.paused && it.webkitAudioDecodedByteCount"))
        pause_at(page, 0.75)
        sees(page, OTHER, "video later")
        pause_at(page, 0.25)
        sees(page, PANORAMA, "video")
        page.click("#invented")
        sees(page, right_half_marked(PANORAMA), "video, real against invented")
        page.keyboard.press("i")

        page.mouse.move(400, 150)  # pulling the picture to the left turns the head to the right
        page.mouse.down()
        page.mouse.move(400 - round(np.pi / 2 * WIDTH / 2), 150)
        sees(page, [GREEN, GREY, YELLOW, GREY], "video after a drag")
        page.keyboard.press("r")
        sees(page, PANORAMA, "video after returning")


@pytest.mark.parametrize("kept", ["splats.spz", "splats.ply"])
def test_splats_are_upright_unmirrored_and_walkable(browser, world, tmp_path, kept):
    shutil.copytree(world, tmp_path, dirs_exist_ok=True, ignore=lambda _, names: {"splats.spz", "splats.ply"} - {kept})
    with viewing(browser, tmp_path) as page:
        pause_at(page, 0.25)
        page.click("#walk")
        sees(page, WALL, kept)
        assert "240 splats" in page.text_content("#facts")
        page.click("#invented")
        sees(page, right_half_marked(WALL), f"{kept}, real against invented")
        page.click("#invented")
        page.keyboard.down("w")  # through the wall, to the panorama behind it
        sees(page, PANORAMA, f"{kept} after walking")


def test_a_photo_under_touch(browser, world, tmp_path):
    shutil.copy(world / "world.json", tmp_path)
    shutil.copy(world / "splats.spz", tmp_path)
    PIL.Image.fromarray(quadrants()).save(tmp_path / "panorama.jpg", quality=95)
    with viewing(browser, tmp_path, has_touch=True, is_mobile=True) as page:
        device = page.context.new_cdp_session(page)

        def touch(kind, *points):
            device.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in points]}
            )

        assert page.is_hidden("#playback")
        sees(page, PANORAMA, "photo")
        touch("touchStart", (200, 150))
        touch("touchMove", (400, 150))
        sees(page, [RED, RED, BLUE, BLUE], "photo after a swipe")
        touch("touchMove", (200, 150))
        page.wait_for_timeout(200)
        touch("touchEnd")
        page.tap("#walk")
        sees(page, WALL, "splats under touch")
        stick = page.locator("#stick").bounding_box()
        touch("touchStart", (stick["x"] + stick["width"] / 2, stick["y"] + 4))
        sees(page, PANORAMA, "splats after the stick")


@pytest.mark.parametrize("video", ["h264", "jpeg"])
def test_a_stream_outlives_its_publisher_and_its_bridge(browser, video):
    endpoint, mask = free_endpoint(), left_half()

    def play(publisher, colours):
        for index in range(3):
            publisher.send_frame(index, index / 30, quadrants(colours), CAMERA, mask)

    with (
        stream.Bridge(endpoint, port=0) as bridge,
        opened(browser, bridge.urls[0] + "?video=jpeg" * (video == "jpeg")) as page,
    ):
        page.locator("#notice", has_text="Waiting for the stream").wait_for()
        sockets = []
        page.on("websocket", sockets.append)
        with stream.Publisher(endpoint) as publisher:
            publisher.wait_for_subscriber()
            publisher.send_status(prompt=MARKUP, fps=30)
            play(publisher, PANORAMA)
            sees(page, PANORAMA, f"live {video}")
            assert (page.text_content("#prompt"), page.text_content("#badge")) == (MARKUP, "live")
            publisher.close(MARKUP)
        page.locator("#notice", has_text=f"The run failed: {MARKUP}").wait_for()

        with stream.Publisher(endpoint) as publisher:
            publisher.wait_for_subscriber()
            play(publisher, OTHER)
            sees(page, OTHER, f"live {video}, second run")
            bridge.close()
            page.locator("#notice", has_text="Reconnecting").wait_for()
            play(publisher, WALL)
            with stream.Bridge(endpoint, port=bridge.port):
                sees(page, WALL, f"live {video}, reconnected")
                assert f"video={video}" in sockets[-1].url  # H.264 did not fall back to JPEG
                page.click("#invented")
                sees(page, right_half_marked(WALL), f"live {video}, real against invented")


def test_streamed_splats_appear_and_are_replaced(browser, monkeypatch):
    monkeypatch.setattr("world360.stream.chunks._SMALLEST_CHUNK", 100)
    with (
        stream.Publisher(ANY_PORT) as publisher,
        stream.Bridge(publisher.endpoint, port=0) as bridge,
        opened(browser, bridge.urls[0]) as page,
    ):
        publisher.send_frame(0, 0, quadrants(), CAMERA)
        publisher.send_splats(quadrant_splats(WALL))
        page.click("#walk")
        sees(page, WALL, "live splats")
        publisher.send_splats(quadrant_splats(OTHER))
        sees(page, OTHER, "live splats, updated")
        assert page.text_content("#facts").endswith(" 240 splats")


def test_vr_under_an_emulated_headset(browser, world):
    emulator = RECIPE / "node_modules/iwer/build/iwer.min.js"
    if not emulator.exists():
        pytest.skip("needs the emulated headset: run `npm ci --prefix viewer`")
    install = """
        window.device = new globalThis.IWER.XRDevice(globalThis.IWER.metaQuest3, {stereoEnabled: true});
        device.installRuntime({forceInstall: true});
        for (const hand of Object.values(device.controllers)) hand.position.y = -5;
    """
    eyes = [(WIDTH // 4, HEIGHT // 2), (3 * WIDTH // 4, HEIGHT // 2)]
    with viewing(browser, world, f"{emulator.read_text(encoding='utf-8')}\n;{install}") as page:
        pause_at(page, 0.25)
        page.click("#vr")
        for eye in eyes:
            sees(page, PANORAMA, "vr", centre=eye)
        page.evaluate("device.quaternion.set(0, -Math.SQRT1_2, 0, Math.SQRT1_2)")  # a quarter turn to the right
        sees(page, [GREEN, GREY, YELLOW, GREY], "vr, head turned", centre=eyes[0])
        page.evaluate("device.quaternion.set(0, 0, 0, 1); device.controllers.right.updateButtonValue('a-button', 1)")
        for eye in eyes:
            sees(page, WALL, "vr splats", centre=eye)
        page.evaluate("device.controllers.left.updateAxes('thumbstick', 0, -1)")
        sees(page, PANORAMA, "vr after walking", centre=eyes[0])
        page.evaluate("device.activeSession.end()")
        sees(page, PANORAMA, "after vr")


def test_the_bundle_is_what_its_recipe_builds(tmp_path):
    if not (RECIPE / "node_modules").exists():
        pytest.skip("run `npm ci --prefix viewer`")
    subprocess.run(["node", "build.js", tmp_path], cwd=RECIPE, check=True)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert filecmp.cmpfiles(tmp_path, VIEWER / "vendor", names, shallow=False) == (names, [], [])
