"""Pictures that wait on disk."""

from collections import OrderedDict
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from world360.files import replacing

Arrays = dict[str, np.ndarray]


class Shelf:
    """Named arrays under a number. Only the few that were used last stay in RAM. The caller deletes `parent`."""

    def __init__(self, parent: Path, in_ram: int) -> None:
        self._folder = Path(mkdtemp(dir=parent))
        self._in_ram = in_ram
        self._recent: OrderedDict[int, Arrays] = OrderedDict()
        self._unsaved: set[int] = set()

    def __setitem__(self, key: int, arrays: Arrays) -> None:
        self._unsaved.add(key)
        self._use(key, arrays)

    def __getitem__(self, key: int) -> Arrays:
        if key in self._recent:
            return self._use(key, self._recent[key])
        with np.load(self._folder / f"{key}.npz") as arrays:
            return self._use(key, dict(arrays))

    def _use(self, key: int, arrays: Arrays) -> Arrays:
        self._recent[key] = arrays
        self._recent.move_to_end(key)
        self._keep_in_ram(self._in_ram)
        return arrays

    def _keep_in_ram(self, count: int) -> None:
        while len(self._recent) > count:
            key, arrays = self._recent.popitem(last=False)
            if key in self._unsaved:
                with replacing(self._folder / f"{key}.npz") as partial:
                    np.savez(partial, allow_pickle=False, **arrays)
                self._unsaved.remove(key)

    def __getstate__(self) -> dict[str, object]:
        self._keep_in_ram(0)
        return vars(self)
