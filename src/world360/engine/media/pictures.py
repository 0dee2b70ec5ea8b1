"""Picture files, read and written by Pillow."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from numbers import Real
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pillow_heif
from PIL import ExifTags, ImageCms, ImageOps, PngImagePlugin

from world360.engine.media.source import MAX_PIXELS, check_size
from world360.errors import InputError, OutputError
from world360.files import replacing
from world360.native.arrays import Image, Mask, Size
from world360.native.camera import fov_from_focal

pillow_heif.register_heif_opener()

_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "PPM", "AVIF", "HEIF"]
_PNG_HEADER = 33  # bytes of signature and IHDR
_FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # mm
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}  # by FocalPlaneResolutionUnit
_GPANO = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"'
    ' GPano:ProjectionType="equirectangular" GPano:UsePanoramaViewer="True"'
    ' GPano:FullPanoWidthPixels="{0}" GPano:FullPanoHeightPixels="{1}"'
    ' GPano:CroppedAreaImageWidthPixels="{0}" GPano:CroppedAreaImageHeightPixels="{1}"'
    ' GPano:CroppedAreaLeftPixels="0" GPano:CroppedAreaTopPixels="0"/></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
)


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


def read_picture(path: str | PathLike[str]) -> Image:
    """A picture as upright `[H, W, 3]` sRGB."""
    with opened(Path(path)) as picture:
        return pixels_of(picture)


def pixels_of(picture: PIL.Image.Image) -> Image:
    """Decode the current frame to upright sRGB, with what is transparent laid over black."""
    profile = picture.info.get("icc_profile")
    if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip
        picture = PIL.Image.fromarray(np.uint8(np.asarray(picture).clip(0, 65535) / 257 + 0.5))
    alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    if picture.mode not in ("RGB", "L", "CMYK"):
        picture = picture.convert("L" if picture.mode == "LA" else "RGBA" if alpha else "RGB")
    if profile and (transform := _to_srgb(profile, picture.mode)):
        picture = transform.apply(picture)
    image = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
    return image if alpha is None else cv2.multiply(image, np.asarray(alpha.convert("RGB")), scale=1 / 255)


@lru_cache(4)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or that is unusable: viewers ignore those too."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def exif_fov_x(picture: PIL.Image.Image, size: Size) -> float | None:
    """The field of view across `size`, the upright picture, if EXIF gives the lens and the sensor."""
    tags, tag = picture.getexif().get_ifd(ExifTags.IFD.Exif), ExifTags.Base

    def number(name: int) -> float:
        value = tags.get(name)
        return float(value) if isinstance(value, Real) and float(value) > 0 else 0.0

    # Both ways give the focal length as a share of the diagonal, which rotating and resizing leave alone.
    share = number(tag.FocalLengthIn35mmFilm) / _FULL_FRAME_DIAGONAL
    if not share:
        diagonal = math.hypot(number(tag.ExifImageWidth), number(tag.ExifImageHeight)) or math.hypot(*size)
        unit = _MM_PER_UNIT.get(int(number(tag.FocalPlaneResolutionUnit)), 25.4)
        share = number(tag.FocalLength) * number(tag.FocalPlaneXResolution) / unit / diagonal
    fov = fov_from_focal(share * math.hypot(*size), size[0]) if share else 0
    return fov if 1 < fov < 150 else None


def gpano_coverage(picture: PIL.Image.Image) -> float | None:
    """The share of the horizon that a picture tagged as equirectangular covers; None if it is not so tagged."""
    xmp = picture.info.get("xmp")
    tags = dict(re.findall(rb"GPano:(\w+)(?:\s*=\s*[\"']|>)([\w.]+)", xmp if isinstance(xmp, bytes) else b""))
    if tags.get(b"ProjectionType") != b"equirectangular":
        return None
    with suppress(KeyError, ValueError, ZeroDivisionError):
        return float(tags[b"CroppedAreaImageWidthPixels"]) / float(tags[b"FullPanoWidthPixels"])
    return 1.0


def save_picture(path: str | PathLike[str], image: Image | Mask, *, panoramic: bool = False) -> None:
    """Write RGB, grey or a mask, in the format of the suffix. A panorama is tagged for 360° viewers."""
    path = Path(path)
    pixels = np.where(image, np.uint8(255), np.uint8(0)) if image.dtype == bool else image
    xmp = _GPANO.format(image.shape[1], image.shape[0]).encode() if panoramic else b""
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
