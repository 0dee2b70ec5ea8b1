"""Captions: the text file beside a panorama, or what a vision-language model says of it."""

from functools import cache
from pathlib import Path
from typing import Any

import PIL.Image

from world360.errors import InputError, ModelError, first_line
from world360.native.arrays import Image
from world360.native.remap import resize_erp

_REQUEST = "This is a 360-degree panorama. Describe the place, its light and what happens there, in two sentences."
_SIZE = (1024, 512)


def given_caption(file: Path) -> str | None:
    """The text of NAME.txt, for NAME.mp4."""
    path = file.with_suffix(".txt")
    try:
        return " ".join(path.read_text("utf-8-sig").split())
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{file}: its caption {path.name} cannot be read as UTF-8 text") from error


def describe(panorama: Image, captioner: str) -> str:
    """A chat model is asked for a description. One without a chat template just captions."""
    pipeline, picture = _load(captioner), PIL.Image.fromarray(resize_erp(panorama, _SIZE))
    if getattr(pipeline.processor, "chat_template", None):
        content = [{"type": "image", "image": picture}, {"type": "text", "text": _REQUEST}]
        inputs: dict[str, Any] = {"text": [{"role": "user", "content": content}]}
    else:
        inputs = {"images": picture, "text": ""}
    (answer,) = pipeline(**inputs, return_full_text=False, generate_kwargs={"max_new_tokens": 96, "do_sample": False})
    return " ".join(answer["generated_text"].split())


def free_captioner() -> None:
    _load.cache_clear()


@cache
def _load(captioner: str) -> Any:
    import transformers

    from world360.engine.diffusion.device import choose_device

    device = choose_device()
    try:
        return transformers.pipeline("image-text-to-text", captioner, device=device.where, dtype=device.dtype)
    except (OSError, ValueError, ImportError) as error:
        cause = first_line(error)
        raise ModelError(
            f"the captioner {captioner} cannot be loaded as an image-text-to-text model: {cause}"
        ) from error
