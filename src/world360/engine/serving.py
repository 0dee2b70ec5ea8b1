"""Playing a world, a file or a live source to a publisher, in real time."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

from world360.engine.folder import RECORD
from world360.engine.frames import Frame
from world360.engine.generators.registry import load_generator
from world360.engine.media import Source, is_live, open_live, open_source
from world360.engine.pipeline import Pipeline
from world360.engine.prefetch import ahead
from world360.engine.serving_live import LiveFeed
from world360.engine.settings import Settings
from world360.engine.world import World
from world360.errors import InputError
from world360.native.arrays import Size
from world360.native.camera import Camera
from world360.native.remap import resize_erp
from world360.native.splats import Splats
from world360.report import Report, no_progress
from world360.stream import Publisher
from world360.stream.endpoints import DEFAULT_ENDPOINT

logger = logging.getLogger(__name__)
_MOST_CATCH_UP = 0.5  # seconds; after a longer delay, playing goes on from where it was
_STILL_SECONDS = 1.0  # between the repeats of a single frame
_DECODED_AHEAD = 12  # frames of a world, which cover the reopening of its files at each loop
_DECODING_SPEED = 1.5  # times real time, at most: a burst would take the cores from encoding

Timeline = Iterator[tuple[float, Frame]]  # each frame, and the second at which it is due


def serve(address: str, settings: Settings, *, loop: bool = False, wait: bool = False, resize: bool = False) -> None:
    """Publish a world's folder, a file or a live source.

    With `wait`, it plays only while someone is subscribed. With `resize`, a world too takes the settings' width.
    """
    live = is_live(address)
    if live and (loop or settings.start or settings.end):
        raise InputError("--loop, --start and --end are for worlds and files, not for a live source")
    with Publisher(settings.publish or DEFAULT_ENDPOINT, keys=settings.keys, insecure=settings.insecure) as publisher:
        try:
            if live:
                with LiveFeed(open_live(address), may_be_recorded=address == "-" or Path(address).is_fifo()) as feed:
                    play_source(feed, publisher, settings, wait=wait)
            elif Path(address, RECORD).exists():
                world = World.open(address)
                logger.info("Serving %s on %s", address, publisher.endpoint)
                play_world(world, publisher, settings, loop=loop, wait=wait, resize=resize)
            else:
                source = open_source(address, start=settings.start, end=settings.end)
                play_source(source, publisher, settings, loop=loop, wait=wait)
        except KeyboardInterrupt:  # the usual way to stop, so no failure
            publisher.close()
            raise


def play_world(
    world: World, publisher: Publisher, settings: Settings, *, loop: bool, wait: bool, resize: bool = False
) -> None:
    size = settings.size if resize else world.size
    if settings.start > world.times[-1]:
        raise InputError(f"{world.folder}: has no frame after {settings.start:g} s")
    publisher.send_status(
        stage="playing", fps=world.fps, size=size, generator=world.generator, prompt=world.record.prompt
    )
    if wait:
        publisher.wait_for_subscriber()

    def send_splats() -> None:
        if settings.splats and (world.folder / "splats.ply").exists():
            publisher.send_splats(Splats.load(world.folder / "splats.ply"))

    def frames() -> Iterator[Frame]:
        from_start = islice(world.frames(settings.start), settings.frames)
        chosen = takewhile(lambda frame: settings.end is None or frame.time < settings.end, from_start)
        return chosen if size == world.size else _resized(chosen, size)

    decoded = _unhurried(_timeline(frames, world.fps, loop))
    with ThreadPoolExecutor(1, thread_name_prefix="splats") as aside:  # millions take seconds; pictures do not wait
        sending = aside.submit(send_splats)
        _publish(_unless_failed(paced(ahead(decoded, _DECODED_AHEAD)), sending), publisher, wait)
    sending.result()


def _unless_failed(frames: Iterable[Frame], job: Future[None]) -> Iterator[Frame]:
    for frame in frames:
        if job.done():
            job.result()
        yield frame


def play_source(
    source: Source, publisher: Publisher, settings: Settings, *, loop: bool = False, wait: bool = False
) -> None:
    """Frames wait for the generator only in a photo, for a file's one still fill, or where it is to place them."""
    if source.is_panorama:
        fps, name, frames = float(source.fps), None, lambda: _as_they_are(source, settings)
    else:
        report = Report()
        generator = load_generator(settings, report, has_input=True)
        can_wait = source.is_photo or (source.rereadable and not (generator.fps and generator.needs_cameras))
        pipeline = partial(Pipeline, source, generator, settings, report, live=not can_wait)  # one for each loop
        fps, name, frames = pipeline().fps, generator.name, lambda: pipeline().frames(no_progress)
    if source.is_photo and not settings.frames:
        frames = list(frames()).__iter__  # made once, however often it is sent
    publisher.send_status(stage="live", fps=fps, size=settings.size, generator=name, prompt=settings.prompt)
    logger.info("Serving %s on %s", source.name, publisher.endpoint)
    if wait:
        publisher.wait_for_subscriber()
    is_timely = isinstance(source, LiveFeed) and not source.is_recorded
    _publish(frames() if is_timely else paced(_timeline(frames, fps, loop)), publisher, wait)


def _resized(frames: Iterable[Frame], size: Size) -> Iterator[Frame]:
    original = None
    for frame in frames:
        if frame.observed is not original:
            original, observed = frame.observed, resize_erp(frame.observed * np.uint8(255), size) > 127
        yield replace(frame, image=resize_erp(frame.image, size), observed=observed)


def _as_they_are(source: Source, settings: Settings) -> Iterator[Frame]:
    """A 360° source needs nothing invented."""
    everywhere, camera = np.ones(settings.size[::-1], bool), Camera(*source.size)
    for frame in islice(source.frames(), settings.frames):
        yield Frame(frame.index, frame.time, frame.scaled(settings.size), camera, everywhere)


def _timeline(frames: Callable[[], Iterable[Frame]], fps: float, loop: bool) -> Timeline:
    """Its seconds keep rising through the loops."""
    due = 0.0
    while True:
        previous, count = None, 0
        for frame in frames():
            due += 0.0 if previous is None else frame.time - previous
            previous, count = frame.time, count + 1
            yield due, frame
        if not loop or not count:
            return
        due += _STILL_SECONDS if count == 1 else 1 / fps


def _unhurried(timeline: Timeline) -> Timeline:
    previous, began = 0.0, time.monotonic()
    for due, frame in timeline:
        time.sleep(max(began + (due - previous) / _DECODING_SPEED - time.monotonic(), 0))
        yield due, frame
        previous, began = due, time.monotonic()


def paced(timeline: Timeline) -> Iterator[Frame]:
    """Each frame no sooner than it is due. None is dropped."""
    start = None
    for due, frame in timeline:
        now = time.monotonic()
        if start is None or now > start + due + _MOST_CATCH_UP:
            start = now - due
        time.sleep(max(start + due - now, 0))
        yield frame


def _publish(frames: Iterable[Frame], publisher: Publisher, wait: bool) -> None:
    for frame in frames:
        if wait:
            publisher.wait_for_subscriber()
        publisher.send_frame(frame.index, frame.time, frame.image, frame.camera, frame.observed, frame.shot)
