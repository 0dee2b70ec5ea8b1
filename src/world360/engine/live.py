"""Windows for a source that cannot wait: the generator works in the background, and live pixels never stop."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import numpy as np

from world360.engine.frames import View
from world360.engine.memory import Recall
from world360.engine.motion import enlarged
from world360.engine.windows import Filled, Sample, Scheduler
from world360.native.arrays import Image, Size
from world360.native.blend import spread
from world360.native.remap import resize_erp


def live_fills(scheduler: Scheduler, views: Iterable[View]) -> Iterator[Filled]:
    """Each view at once. Fills play as they arrive, at the generator's rate; when they run out, the last one stays."""
    moving, size = bool(scheduler.generator.fps), scheduler.memory.size
    recent: deque[Sample] = deque()
    ready: deque[Sample] = deque()
    job: Future[None] | None = None
    fill: Image | None = None
    stopping = Event()

    def work(samples: list[Sample], recall: Recall) -> None:
        for result in scheduler.generate(samples, [recall] * len(samples)):
            if stopping.is_set():
                return
            ready.append(result)

    worker = ThreadPoolExecutor(1, thread_name_prefix="generator")
    room = scheduler.room if moving else 1
    try:
        for view in map(scheduler.observe, views):
            if job is None and not scheduler.state.index and fill is None:
                fill = _wash(scheduler.memory.recall(view.camera.position), size)
            if job is not None and job.done():
                job.result()
                job, room = None, scheduler.room if moving else 1
                scheduler.keep(scheduler.state.tail[-1])
            if sample := scheduler.sample(view):
                recent.append(sample)
                while len(recent) > room:  # when the generator falls behind, it skips ahead
                    recent.popleft()
                if ready and (panorama := ready.popleft().panorama) is not None:
                    fill = enlarged(panorama, size)
            is_wanted = moving or next(scheduler.memory.unfilled(view.camera.position), None) is not None
            if job is None and is_wanted and len(recent) == room and len(ready) <= room:
                job = worker.submit(work, list(recent), scheduler.recall(view))
                recent.clear()
            yield view, fill
    finally:
        stopping.set()
        worker.shutdown(wait=False)


def _wash(recall: Recall, size: Size) -> Image:
    """The seen colours, spread round the sphere, to show until the first fill arrives."""
    small = recall.resized((128, 64))
    return resize_erp(spread(small.picture, small.observed, wrap=True).astype(np.uint8), size)
