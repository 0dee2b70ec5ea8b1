"""The README and the manual: their examples run, and their links lead somewhere.

Each page's blocks run in order, in a folder of tiny stand-in inputs. Two things differ from a reader's run: the default
width is small, and the ports are free ones. Of a block that begins `# Needs`, the commands are only parsed.
"""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from markdown_it import MarkdownIt

from tests.runs import spinning, write_photos, write_video
from tests.scenes import film, pan, panorama
from tests.stream.helpers import free_endpoint, in_thread
from world360 import stream
from world360.engine import Settings, cli
from world360.engine.media import save_picture

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
ENDPOINT = "tcp://127.0.0.1:5360"
WIDTH = 128


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks_of(page):
    return [(token.info, token.content) for token in tokens_of(page) if token.type == "fence"]


def commands_in(script):
    return [words for line in script.splitlines() if (words := shlex.split(line, comments=True))]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    frames, _ = pan(panorama(), 5, (160, 120), 70, sweep=4)
    save_picture(folder / "photo.jpg", frames[0])
    (folder / "clips").mkdir()
    for name in ("walk.mp4", "clips/a.mp4", "clips/b.mp4"):
        film(folder / name, frames)
    write_video(folder / "ride.mp4", spinning(3))
    write_photos(folder / "panoramas")
    return folder


@pytest.fixture
def scratch(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "scratch"))
    defaults = tuple(WIDTH if field.name == "width" else field.default for field in fields(Settings))
    monkeypatch.setattr(Settings.__init__, "__defaults__", defaults)


@contextmanager
def running(*arguments):
    """A command that goes on until it is stopped."""
    with subprocess.Popen([sys.executable, "-m", "world360", *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def run_command(program, command, *arguments):
    assert program == "world360"
    if command == "serve":
        endpoint = free_endpoint()
        with running(command, *arguments, "--publish", endpoint), stream.Subscriber(endpoint, timeout=60) as messages:
            assert any(isinstance(message, stream.Frame) for message in messages)
    elif command == "view":
        with running(command, *arguments, "--port", "0") as process:
            url = process.stdout.readline().removeprefix("Open ")
            with build_opener(ProxyHandler({})).open(url) as page:
                assert b"<canvas" in page.read()
    else:
        assert cli.main([command, *arguments]) in ((0, 1) if command == "doctor" else (0,))  # that judges the machine


def run_python(code, endpoint):
    """A subscriber is given something to subscribe to."""
    serving = "Subscriber(" in code and in_thread(cli.main, ["serve", "out", "--wait", "--publish", endpoint])
    exec(code, {})
    assert not serving or serving.result(60) == 0


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks_of(page)])
def test_the_examples_run(name, scratch):
    for language, written in blocks_of(PAGES[name]):
        endpoint = free_endpoint()
        code = written.replace(ENDPOINT, endpoint)
        if code.startswith("# Needs"):
            assert language == "sh"
            for words in commands_in(code):
                assert words[0] in ("world360", "torchrun", "accelerate", "pip") or words[:2] == ["python", "run.py"]
                if "world360" in words:
                    cli._parser().parse_args(words[words.index("world360") + 1 :])
        elif language == "sh":
            for words in commands_in(code):
                run_command(*words)
        elif language == "python":
            run_python(code, endpoint)
        elif language == "toml":  # its first line is its name
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
        else:
            assert language in ("text", "json", "cpp")


def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_and_anchors_resolve(name):
    page = PAGES[name]
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    for link in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline)):
        if not (parts := urlsplit(link)).scheme:
            target = page.parent / parts.path if parts.path else page
            assert target.exists(), link
            assert not parts.fragment or parts.fragment in anchors_of(target), link


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text(encoding="utf-8")
    assert [name for name in PAGES if f"(docs/{name})" not in readme] == ["README.md"]
