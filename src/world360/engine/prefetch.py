"""The bounded queue that joins two stages."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_END: Any = object()


def ahead(items: Iterable[T], depth: int = 4) -> Generator[T, None, None]:
    """The same items, made on another thread, at most `depth` before they are needed."""
    iterator = iter(items)
    worker = ThreadPoolExecutor(1, thread_name_prefix="ahead")
    try:
        coming = deque(worker.submit(next, iterator, _END) for _ in range(depth))
        while (item := coming.popleft().result()) is not _END:
            coming.append(worker.submit(next, iterator, _END))
            yield item
    finally:
        worker.shutdown(cancel_futures=True)
