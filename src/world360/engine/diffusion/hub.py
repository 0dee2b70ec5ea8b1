"""Files from the Hugging Face hub, with the size said before the download starts."""

import logging
import shutil
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from world360.errors import ModelError, first_line

log = logging.getLogger(__name__)

_WORTH_SAYING = 10**7  # bytes
_VARIANTS = ["*.fp16[.-]*", "*.bf16[.-]*", "*.int4[.-]*"]  # other copies of the same weights, which are never loaded


def _selection(patterns: tuple[str, ...], revision: str | None) -> dict[str, Any]:
    variants = _VARIANTS if any("*" in pattern for pattern in patterns) else None
    return {"revision": revision, "allow_patterns": list(patterns), "ignore_patterns": variants}


def bytes_to_fetch(repository: str, patterns: tuple[str, ...], revision: str | None = None) -> int | None:
    """How much of these files the cache lacks, or None if the hub does not answer for them."""
    from huggingface_hub import errors, snapshot_download, utils

    try:
        with utils.disable_progress_bars():
            files = snapshot_download(repository, **_selection(patterns, revision), dry_run=True)
    except (OSError, utils.httpx.HTTPError, errors.HFValidationError):
        return None
    return sum(file.file_size for file in files if file.will_download)


def check_room(repository: str, size: int) -> None:
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if size > free:
        raise ModelError(
            f"{repository} needs {size / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB free; "
            "make room, or point HF_HOME at a larger disk"
        )


@cache
def fetch(repository: str, patterns: tuple[str, ...], revision: str | None = None) -> Path:
    """The folder that holds the repository's matching files. Without a connection, an earlier download serves."""
    from huggingface_hub import errors, snapshot_download, utils

    size = bytes_to_fetch(repository, patterns, revision)
    large = size is not None and size > _WORTH_SAYING
    if size and large:
        check_room(repository, size)
        log.info("Downloading %.2f GB of %s, once", size / 1e9, repository)
    try:
        with nullcontext() if large else utils.disable_progress_bars():
            folder = snapshot_download(repository, **_selection(patterns, revision), local_files_only=size is None)
    except (OSError, RuntimeError, utils.httpx.HTTPError, errors.HFValidationError, errors.XetDownloadError) as error:
        if size is not None:  # the hub knows it. Xet's failures, a full disk among them, are plain RuntimeErrors
            raise ModelError(f"the download of {repository} stopped; run again. {first_line(error)}") from error
        raise ModelError(
            f"{repository} is not a folder here, and the Hugging Face hub did not supply it; check the name, "
            "the connection and, for a gated model, `hf auth login`, or download it elsewhere and name its folder"
        ) from error
    return Path(folder)
