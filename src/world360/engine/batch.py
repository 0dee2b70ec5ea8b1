"""Many inputs in one command: each gets a folder, and a bad one does not stop the rest."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from world360.engine.folder import RECORD
from world360.engine.launch import working_alone
from world360.engine.record import Record
from world360.errors import InputError, World360Error

logger = logging.getLogger(__name__)


def make_each(inputs: Sequence[Path], parent: Path, make: Callable[[Path, Path], None], overwrite: bool) -> None:
    """Call `make(input, folder)` for this process's share of the inputs. Raises at the end if any failed."""
    failed = []
    with working_alone() as (index, count):
        share = list(zip(inputs, folder_names(inputs), strict=True))[index::count]
        for path, name in share:
            try:
                folder = parent / name
                if not overwrite and (folder / RECORD).exists() and Record.load(folder / RECORD).input == path.name:
                    logger.info(
                        "%s: skipped, as %s holds a world of that name; --overwrite makes it anew", path, folder
                    )
                else:
                    make(path, folder)
            except World360Error as error:
                logger.error("%s", error)
                failed.append(path.name)
            except Exception:  # a fault of ours, which still must not cost the other files their turn
                logger.exception("%s: failed", path)
                failed.append(path.name)
    if failed:
        raise InputError(f"{len(failed)} of {len(share)} inputs failed: {', '.join(failed)}")


def folder_names(inputs: Sequence[Path]) -> list[str]:
    """Each input's name without its ending, numbered where a disk that ignores case would confuse two."""
    names, taken = [], Counter[str]()
    for path in inputs:
        name = stem = path.stem.strip(". ") or "world"
        while taken[name.casefold()]:
            taken[stem.casefold()] += 1
            name = f"{stem}-{taken[stem.casefold()]}"
        taken[name.casefold()] += 1
        names.append(name)
    return names
