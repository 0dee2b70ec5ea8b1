"""Reading weights strictly: every tensor that a model needs is there, or one line says what is wrong."""

import gc
import json
import pickle
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from world360.errors import ModelError, first_line

_BAD_FILE = (OSError, ValueError, KeyError, AttributeError, EOFError, RuntimeError, SafetensorError)
_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json")

_T = TypeVar("_T")
_latest: dict[Hashable, Any] = {}
_loading = Lock()


def load_part(folder: Path, part: str, dtype: torch.dtype) -> Any:
    """One network of a checkpoint, such as `vae`, on the CPU, as the class that model_index.json names."""
    with _reading(folder / part), _quietly():
        network, report = _class_of(folder, part).from_pretrained(folder / part, dtype=dtype, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"{folder / part} lacks the tensor {missing[0]}; download the model again")
    return network.eval().requires_grad_(False)


def load_tokenizer(folder: Path, part: str = "tokenizer") -> Any:
    with _reading(folder / part):
        if not any((folder / part / name).is_file() for name in _VOCABULARIES):
            raise FileNotFoundError("it has no vocabulary")  # transformers would make up an empty one
        return _class_of(folder, part).from_pretrained(folder / part)


def load_tensors(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a torch pickle of nothing but tensors."""
    with _reading(path):
        if path.suffix == ".safetensors":
            return load_file(path)
        try:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # PyTorch's message advises running the file's code
            tensors = None
        if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
            raise ValueError("it is not a flat table of tensors")
        return tensors


def stamp(*paths: Path) -> tuple[tuple[str, int, int], ...]:
    """A value that changes when one of these files does, or a file in one of these folders."""
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.exists()]
    return tuple((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files)


def load_once(key: Hashable, load: Callable[[], _T]) -> _T:
    """`load()`, or its last result if `key` is the same. One model is kept, and is freed before the next loads."""
    with _loading:
        if key not in _latest:
            if _latest:
                _latest.clear()
                gc.collect()
            _latest[key] = load()
        return _latest[key]


def _class_of(folder: Path, part: str) -> Any:
    import diffusers
    import transformers

    library, name = json.loads((folder / "model_index.json").read_bytes())[part]
    return getattr({"diffusers": diffusers, "transformers": transformers}[library], name)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the libraries' bars and reports while they load: a problem is raised, as one line."""
    from diffusers.utils import logging as diffusers_log
    from transformers.utils import logging as transformers_log

    with ExitStack() as restore:
        hook = transformers_log.set_tqdm_hook(lambda make, given, named: make(*given, **named | {"disable": True}))
        restore.callback(transformers_log.set_tqdm_hook, hook)
        for log in (diffusers_log, transformers_log):
            restore.callback(log.set_verbosity, log.get_verbosity())
            log.set_verbosity(log.CRITICAL)
        yield


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise ModelError(f"{path} is missing; download the model again")
    try:
        yield
    except _BAD_FILE as error:
        if "DefaultCPUAllocator" in str(error):
            raise MemoryError from error
        cause = first_line(error).rstrip(".")
        raise ModelError(f"{path} cannot be loaded ({cause}); download it again") from error
