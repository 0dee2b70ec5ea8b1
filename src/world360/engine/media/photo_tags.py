"""What a photo's tags say of its projection: the lens in EXIF, and the sphere in XMP's GPano."""

import math
import re
from contextlib import suppress
from numbers import Real

import PIL.Image
from PIL import ExifTags

from world360.native.arrays import Size
from world360.native.camera import fov_from_focal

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


def exif_value(picture: PIL.Image.Image, name: int, directory: int | None = None) -> object:
    """None for a tag that is absent or broken."""
    with suppress(IndexError):  # from a tag with no values
        tags = picture.getexif()
        return (tags.get_ifd(directory) if directory else tags).get(name)
    return None


def exif_fov_x(picture: PIL.Image.Image, size: Size) -> float | None:
    """The field of view across `size`, the upright picture, if EXIF gives the lens and the sensor."""
    tag = ExifTags.Base

    def number(name: int) -> float:
        value = exif_value(picture, name, ExifTags.IFD.Exif)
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


def gpano_packet(size: Size) -> bytes:
    """The XMP of a whole sphere."""
    return _GPANO.format(*size).encode()
