"""Picture files, read and written by Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from os import PathLike
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
import pillow_heif
from PIL import ExifTags, ImageCms, PngImagePlugin

from world360.engine.media.containers import open_container
from world360.engine.media.framing import View
from world360.engine.media.photo_tags import exif_value, gpano_packet
from world360.engine.media.source import LINEAR_LIGHT, MAX_PIXELS, check_size
from world360.engine.media.tones import LAST_CODE, tone_map_for
from world360.errors import InputError, OutputError
from world360.files import replacing
from world360.native.arrays import Image, Mask
from world360.native.colour import map_tones

pillow_heif.register_heif_opener()

_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "PPM", "AVIF", "HEIF"]
_CODES = "transfer_characteristics", "color_primaries", "matrix_coefficients"
_PNG_HEADER = 33  # bytes of signature and IHDR


class NotAPicture(InputError):
    """A file in no picture format, which may still be a video."""


@contextmanager
def opened(path: Path) -> Iterator[PIL.Image.Image]:
    """A picture of a size within the limit, not yet decoded. Failures inside the block become InputError."""
    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):  # within our limit
            picture = PIL.Image.open(path, formats=_FORMATS)
        with picture:
            check_size(path, picture.size)
            if picture.mode == "F":
                raise InputError(f"{path}: {LINEAR_LIGHT}")
            if picture.format == "AVIF":
                picture.info["nclx_profile"] = _colour_codes(path)
            yield picture
    except InputError:
        raise
    except PIL.UnidentifiedImageError as error:
        raise NotAPicture(f"{path}: is not a picture") from error
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{path}: is over the limit of {MAX_PIXELS // 10**6} million pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:  # each decoder has its favourite
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"{path}: cannot be read ({cause})") from error


def _colour_codes(path: Path) -> dict[str, int] | None:
    """As pillow-heif gives a HEIC's. Pillow does not tell an AVIF's."""
    with suppress(av.FFmpegError, IndexError), open_container(path) as container:
        codec = container.streams.video[0].codec_context
        return dict(zip(_CODES, (codec.color_trc, codec.color_primaries, codec.colorspace), strict=True))
    return None


def read_picture(path: str | PathLike[str]) -> Image:
    """A picture as upright `[H, W, 3]` sRGB."""
    with opened(Path(path)) as picture:
        return pixels_of(picture)


def pixels_of(picture: PIL.Image.Image) -> Image:
    """Decode the current frame to upright sRGB, with what is transparent laid over black."""
    picture.load()  # which turns a TIFF upright, and drops its tag
    # Pillow's `exif_transpose` also writes the other tags anew, and fails on any of the wrong type.
    turn = exif_value(picture, ExifTags.Base.Orientation)
    view = View(transposed=turn in (5, 6, 7, 8), flip_x=turn in (2, 3, 6, 7), flip_y=turn in (3, 4, 7, 8))
    return view.upright(_srgb(picture))


def _srgb(picture: PIL.Image.Image) -> Image:
    profile, codes = picture.info.get("icc_profile"), picture.info.get("nclx_profile")  # HEIC and AVIF have either
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip
        picture = PIL.Image.fromarray(np.uint8(np.asarray(picture).clip(0, 65535) / 257 + 0.5))
    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    if picture.mode not in ("RGB", "L", "CMYK"):
        picture = picture.convert("L" if picture.mode == "LA" else "RGBA" if alpha else "RGB")
    if profile and (transform := _to_srgb(profile, picture.mode)):
        picture = transform.apply(picture)
    image = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
    if codes and not profile and (tone_map := tone_map_for(*(codes[name] for name in _CODES))):
        image = map_tones(np.rint(np.linspace(0, LAST_CODE, 256)).astype(np.uint16)[image], tone_map)
    return image if alpha is None else cv2.multiply(image, np.asarray(alpha.convert("RGB")), scale=1 / 255)


@lru_cache(4)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or that is unusable: viewers ignore those too."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def save_picture(path: str | PathLike[str], image: Image | Mask, *, panoramic: bool = False) -> None:
    """Write RGB, grey or a mask, in the format of the suffix. A panorama is tagged for 360° viewers."""
    path = Path(path)
    pixels = np.where(image, np.uint8(255), np.uint8(0)) if image.dtype == bool else image
    xmp = gpano_packet((image.shape[1], image.shape[0])) if panoramic else b""
    try:
        with replacing(path) as partial:
            if path.suffix.lower() == ".png":
                _save_png(partial, pixels, xmp)
            else:
                PIL.Image.fromarray(pixels).save(partial, quality=95, subsampling="4:4:4", xmp=xmp)
    except (OSError, ValueError) as error:
        raise OutputError(f"{path}: cannot be written ({getattr(error, 'strerror', None) or error})") from error


def _save_png(path: Path, pixels: np.ndarray, xmp: bytes) -> None:
    """By OpenCV, whose defaults are faster than Pillow's fastest."""
    encoded = cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels)[1]
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER])
        if xmp:
            PngImagePlugin.putchunk(file, b"iTXt", b"XML:com.adobe.xmp", bytes(5), xmp)  # plain, in no language
        file.write(encoded[_PNG_HEADER:])
