"""What a vision-language model says of a panorama."""

from functools import cache
from typing import Any

import PIL.Image

from world360.errors import ModelError, first_line
from world360.native.arrays import Image
from world360.native.remap import resize_erp

_REQUEST = "This is a 360-degree panorama. Describe the place, its light and what happens there, in two sentences."
_SIZE = (1024, 512)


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
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        cause = first_line(error)
        raise ModelError(
            f"the captioner {captioner} cannot be loaded as an image-text-to-text model: {cause}"
        ) from error
