import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL import ExifTags, ImageCms

from tests import scenes
from tests.engine.media.clips import error, exiftool, numbered, numbers_of, picture, write_clip
from world360.engine.media import open_source, read_picture, save_picture
from world360.errors import InputError, OutputError


def save(path, pixels, tags=None, orientation=1, **options):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in (tags or {}).items()}
    quality = {} if path.suffix == ".tif" else {"quality": 98}
    PIL.Image.fromarray(pixels).save(path, exif=exif.tobytes(), **quality, **options)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "heic", "avif", "webp", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation, suffix):
    open_source(picture())  # registers HEIF with Pillow
    shown = picture().transpose(1, 0, 2) if orientation > 4 else picture()
    shown = shown[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    source = open_source(save(tmp_path / f"a.{suffix}", picture(), orientation=orientation))
    (frame,) = source.frames()
    assert source.is_photo and source.size == shown.shape[1::-1]
    assert error(frame.image, shown) < 2.5


def test_a_tag_of_the_wrong_type_does_not_stop_the_turning(tmp_path):
    turned = struct.pack(">HHIH2x", ExifTags.Base.Orientation, 3, 1, 6)
    as_text = struct.pack(">HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + turned + as_text + bytes(4)
    PIL.Image.fromarray(picture()).save(path := tmp_path / "a.png", exif=exif)
    assert error(next(open_source(path).frames()).image, np.rot90(picture(), -1)) == 0


@pytest.mark.parametrize(
    ("tags", "orientation", "fov_x"),
    [
        ({"FocalLengthIn35mmFilm": 18}, 1, 90.0),
        ({"FocalLengthIn35mmFilm": 12}, 6, 90.0),
        ({"FocalLength": 6.0, "FocalPlaneXResolution": 80.0, "FocalPlaneResolutionUnit": 3}, 1, 90.0),
        ({"FocalLength": 6.0, "FocalPlaneXResolution": 2032.0, "ExifImageWidth": 960, "ExifImageHeight": 640}, 1, 90.0),
        ({"FocalLength": 6.0, "FocalLengthIn35mmFilm": 0}, 1, None),
    ],
)
def test_exif_field_of_view(tmp_path, tags, orientation, fov_x):
    assert open_source(save(tmp_path / "a.jpg", picture(), tags, orientation)).exif_fov_x == pytest.approx(fov_x)


def test_an_icc_profile_is_applied(tmp_path):
    swapped = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = swapped.index(b"rXYZ"), swapped.index(b"bXYZ")
    swapped[red], swapped[blue] = swapped[blue], swapped[red]
    profile = bytes(swapped).replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    assert error(read_picture(save(tmp_path / "a.png", picture(), icc_profile=profile)), picture()[..., ::-1]) < 0.5
    assert error(read_picture(save(tmp_path / "a.png", picture(), icc_profile=b"nonsense")), picture()) == 0


@pytest.mark.parametrize(
    ("transfer", "primaries", "stored", "shown"),
    [
        (13, 1, (234, 51, 35), (234, 51, 35)),
        (13, 12, (186, 96, 68), (200, 90, 60)),  # Display P3
        (16, 9, (97, 97, 97), (100, 100, 100)),  # PQ's grey card
    ],
)
@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_colour_codes_are_applied(tmp_path, suffix, transfer, primaries, stored, shown):
    path, image = tmp_path / f"a.{suffix}", np.full((64, 64, 3), stored, np.uint8)
    if suffix == "heic":
        codes = {"transfer_characteristics": transfer, "color_primaries": primaries, "matrix_coefficients": 6}
        save(path, image, save_nclx_profile=True, **codes)
    else:
        write_clip(path, [image], codec="libsvtav1", color_trc=transfer, color_primaries=primaries, colorspace=6)
    assert read_picture(path)[9, 9].tolist() == pytest.approx(shown, abs=2)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (np.uint8([90]), [90, 90, 90]),
        (np.uint16([90 * 257]), [90, 90, 90]),
        (np.uint16([30, 60, 90]) * 257, [90, 60, 30]),
        (np.uint8([50, 100, 200, 128]), [100, 50, 25]),
    ],
)
def test_png_depths_grey_and_alpha(tmp_path, stored, shown):
    (tmp_path / "a.png").write_bytes(cv2.imencode(".png", np.tile(stored, (8, 8, 1)))[1])
    assert read_picture(tmp_path / "a.png")[4, 4].tolist() == shown


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "jpg"), ("P", "gif"), ("LA", "png"), ("1", "bmp"), ("RGB", "tga")]
)
def test_other_modes(tmp_path, mode, suffix):
    converted = PIL.Image.fromarray(picture()).convert(mode)
    converted.save(tmp_path / f"a.{suffix}", quality=98)
    source = open_source(tmp_path / f"a.{suffix}")
    assert source.is_photo
    assert error(next(source.frames()).image, np.asarray(converted.convert("RGB"))) < 1


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_animations_keep_their_timing(tmp_path, suffix):
    first, *others = map(PIL.Image.fromarray, numbered(4))
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=others, duration=[50, 200, 50, 100], lossless=True)
    source = open_source(path)
    assert [frame.time for frame in source.frames()] == pytest.approx([0, 0.05, 0.25, 0.3])
    assert (source.fps, source.frame_count, source.is_photo) == (10, 4, False)
    assert numbers_of(open_source(path, start=0.05, end=0.3)) == [1, 2]


def test_a_truncated_gif_yields_its_good_part(tmp_path):
    first, *others = (PIL.Image.fromarray(picture(seed=seed)) for seed in range(10))
    first.save(path := tmp_path / "a.gif", save_all=True, append_images=others)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    source = open_source(path)
    assert len(list(source.frames())) == 5
    assert "damaged" in source.notes[0]


def test_a_folder_is_read_in_numerical_order(tmp_path):
    for index, image in enumerate(numbered(12)):
        save_picture(tmp_path / f"shot 100% {index}.PNG", image if index != 7 else image[:40])
    (tmp_path / "._shot 100% 0.PNG").write_bytes(b"left by macOS")
    (tmp_path / "shot 100% 5.PNG").write_bytes(b"damaged")
    source = open_source(tmp_path, start=0.5, fps=4)
    assert numbers_of(source) == [2, 3, 4, 6, 7, 8, 9, 10, 11]
    assert [frame.time for frame in source.frames()][2:4] == [0.5, 1.0]
    assert len(source.notes) == 2


def test_arrays_and_sequences():
    for frames in (np.stack(numbered(6)), numbered(6), list(map(PIL.Image.fromarray, numbered(6)))):
        source = open_source(frames, start=0.1)
        assert (source.size, source.fps, source.frame_count, source.is_photo) == ((64, 48), 30, 3, False)
        assert numbers_of(source) == numbers_of(source) == [3, 4, 5]
    image = picture()
    (frame,) = open_source(image).frames()
    assert error(frame.scaled((48, 32)), cv2.resize(image, (48, 32))) < 1
    assert image.flags.writeable


def test_an_iterator_is_read_once_and_may_reuse_its_buffer():
    buffer = numbered(1)[0]
    source = open_source(np.add(buffer, 4, out=buffer) for _ in range(3))
    assert not source.rereadable and source.frame_count is None
    assert [frame.image[0, 0, 0] for frame in list(source.frames())] == [24, 28, 32]
    with pytest.raises(InputError, match="only once"):
        list(source.frames())


def test_a_screenshot_loses_its_bars(tmp_path):
    save_picture(tmp_path / "a.png", np.pad(picture(), ((30, 30), (0, 0), (0, 0))))
    assert error(next(open_source(tmp_path / "a.png").frames()).image, picture()[2:-2]) == 0


def test_numbered_frames_and_animations_lose_only_the_bars_that_all_share(tmp_path):
    boxed = np.pad(picture(), ((30, 30), (0, 0), (0, 0)))
    for name, last, shown in (("boxed", boxed, picture()[2:-2]), ("open", picture((96, 124)), picture((96, 124)))):
        (folder := tmp_path / name).mkdir()
        first, *others = frames = [PIL.Image.fromarray(image) for image in (boxed * 0, boxed, last)]
        first.save(tmp_path / "a.png", save_all=True, append_images=others)
        for index, frame in enumerate(frames):
            frame.save(folder / f"{index}.png")
        for path in (folder, tmp_path / "a.png"):
            assert error(list(open_source(path).frames())[-1].image, shown) == 0


@pytest.mark.parametrize("name", ["a b é 日本.jpg", "100%d.png", "100%03d.tga"])
def test_a_photo_s_name_is_only_a_name(tmp_path, name):
    PIL.Image.fromarray(picture()).save(tmp_path / name, quality=98)
    source = open_source(tmp_path / name)
    assert source.is_photo and error(next(source.frames()).image, picture()) < 2


def test_a_two_to_one_picture_is_a_panorama_only_if_it_closes():
    sphere = scenes.panorama(512)
    assert open_source(sphere).is_panorama
    pair = open_source(np.vstack([sphere, np.roll(sphere, 3, axis=1)]))
    assert pair.stereo == "top-bottom" and np.array_equal(next(pair.frames()).image, sphere)
    assert not open_source(sphere[64:192, :256]).is_panorama
    assert not open_source(np.hstack([picture((64, 64)), picture((64, 64))[:, ::-1]])).is_panorama
    assert not open_source(np.full((64, 128, 3), 99, np.uint8)).is_panorama


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_gpano_tags_are_written_and_read(tmp_path, suffix):
    save_picture(path := tmp_path / f"a.{suffix}", picture((128, 64)), panoramic=True)
    assert open_source(path).is_panorama
    assert error(read_picture(path), picture((128, 64))) < 1
    tags = exiftool(path)
    assert (tags["ProjectionType"], tags["FullPanoWidthPixels"]) == ("equirectangular", 128)


def test_part_of_a_sphere_is_refused(tmp_path):
    save_picture(path := tmp_path / "a.jpg", picture((128, 64)), panoramic=True)
    path.write_bytes(path.read_bytes().replace(b'FullPanoWidthPixels="128"', b'FullPanoWidthPixels="512"'))
    with pytest.raises(InputError, match="part of a sphere"):
        open_source(path)


def test_png_is_exact_for_colour_grey_and_masks(tmp_path):
    image = picture()
    for saved, read in (
        (image, image),
        (image[..., 0], image[..., 0]),
        (image[..., 0] > 99, (image[..., 0] > 99) * 255),
    ):
        save_picture(tmp_path / "é.png", saved)
        with PIL.Image.open(tmp_path / "é.png") as result:
            assert np.array_equal(result, read)


def test_a_picture_that_cannot_be_written_names_the_file(tmp_path):
    with pytest.raises(OutputError, match=r"a\.png"):
        save_picture(tmp_path / "missing" / "a.png", picture())


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    save_picture(path := tmp_path / "a.png", picture())
    small = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    path.write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(InputError, match="over the limit"):
        open_source(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "tif"])
def test_damage_gives_a_picture_or_a_clear_error(tmp_path, suffix):
    open_source(picture())
    options = {"compression": "jpeg"} if suffix == "tif" else {}
    tags = {} if suffix == "tif" else {"FocalLengthIn35mmFilm": 24}
    PIL.Image.fromarray(picture()).save(path := tmp_path / f"a.{suffix}", **options)
    clean = np.fromfile(save(path, picture(), tags, 6) if tags else path, np.uint8)
    random = np.random.default_rng(0)
    for _ in range(60):
        damaged = clean.copy()
        damaged[random.integers(min(len(clean), 500), size=3)] = random.integers(256, size=3)
        damaged.tofile(path)
        try:
            source = open_source(path)
        except InputError as failure:
            assert path.name in str(failure) and "\n" not in str(failure)
        else:
            assert next(source.frames()).image.shape == (*source.size[::-1], 3)
