import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from tests import scenes
from tests.engine.media.clips import error, ffmpeg, numbered, numbers_of, picture, write_clip
from world360.engine.media import PanoramaWriter, open_source
from world360.errors import InputError


def first_image(path):
    return next(open_source(path).frames()).image


def flat_clip(path, yuv, size=(64, 48), bits=8, **tags):
    pixels = "yuv420p" if bits == 8 else "yuv420p10le"
    frame = av.VideoFrame(*size, pixels)
    for plane, code in zip(frame.planes, yuv, strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = code
    return write_clip(path, [frame], pixels=pixels, options={"qp": "0"}, **tags)


@pytest.mark.parametrize(
    ("yuv", "size", "bits", "tags"),
    [  # 75% red, as the standards' colour bars give it
        ((51, 109, 212), (64, 48), 8, {"colorspace": 1}),
        ((65, 100, 212), (1280, 720), 8, {"colorspace": 6}),
        ((51, 109, 212), (1280, 720), 8, {}),
        ((65, 100, 212), (720, 576), 8, {}),
        ((57, 96, 224), (64, 48), 8, {"colorspace": 5, "color_range": 2}),
        ((204, 435, 848), (64, 48), 10, {"colorspace": 1}),
    ],
)
def test_colour_follows_the_tags_or_the_size(tmp_path, yuv, size, bits, tags):
    assert np.abs(first_image(flat_clip(tmp_path / "a.mp4", yuv, size, bits, **tags))[9, 9] - [191, 0, 0]).max() <= 1


@pytest.mark.parametrize(
    ("luma", "bits", "level"), [(16, 8, 0), (4, 8, 0), (126, 8, 128), (235, 8, 255), (502, 10, 128)]
)
def test_grey_spans_black_to_white(tmp_path, luma, bits, level):
    path = flat_clip(tmp_path / "a.mp4", (luma, *[1 << bits - 1] * 2), bits=bits)
    assert (next(open_source(path).frames()).grey((30, 20)) == level).all()


@pytest.mark.parametrize(("transfer", "signals"), [(16, (0, 0.38, 0.58, 0.76, 1)), (18, (0, 0.38, 0.75, 1, 1))])
def test_hdr_keeps_mid_grey_and_rolls_off_highlights(tmp_path, transfer, signals):
    """The signals are BT.2408's black, grey card (26 nits) and diffuse white; then 1000 nits, and the most."""
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    paths = (flat_clip(tmp_path / "a.mp4", (round(64 + 876 * s), 512, 512), bits=10, **tags) for s in signals)
    black, grey, white, peak, most = (first_image(path)[9, 9] for path in paths)
    assert (black == 0).all() and (peak == 255).all() and (most == 255).all()
    assert np.abs(grey - 100.0).max() <= 2  # the sRGB code of 26/203
    assert 215 < white[0] == white[1] == white[2] < 235


def test_wide_primaries_come_to_srgb(tmp_path):
    """By ITU-R BT.2087, the primaries of BT.709 in those of BT.2020."""
    to_wide = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    colour = np.array([200, 90, 60])
    r, g, b = 1.055 * (to_wide @ ((colour / 255 + 0.055) / 1.055) ** 2.4) ** (1 / 2.4) - 0.055
    y = 0.2627 * r + 0.6780 * g + 0.0593 * b
    yuv = np.rint([64 + 876 * y, 512 + 896 * (b - y) / 1.8814, 512 + 896 * (r - y) / 1.4746])
    path = flat_clip(tmp_path / "a.mp4", yuv, bits=10, color_trc=14, color_primaries=9, colorspace=9)
    assert np.abs(first_image(path)[9, 9] - colour).max() <= 1


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring(tmp_path, turns, mirrored):
    prepare = lambda track: track.set_display_rotation(90 * turns, hflip=mirrored)  # noqa: E731
    source = open_source(write_clip(tmp_path / "a.mp4", [picture()], prepare=prepare))
    shown = np.rot90(picture(), turns)[:, :: -1 if mirrored else 1]
    frame, half = next(source.frames()), (source.size[0] // 2, source.size[1] // 2)
    assert error(frame.image, shown) < 2
    assert error(frame.scaled(half), cv2.resize(shown, half)) < 2
    assert error(frame.grey(half), cv2.cvtColor(cv2.resize(shown, half), cv2.COLOR_RGB2GRAY)) < 2


@pytest.mark.parametrize(
    "pixels", ["yuv420p", "yuv422p10le", "yuv444p12le", "yuv411p", "yuv440p", "yuva420p", "bgr0", "bgra", "gbrp16le"]
)
def test_pixel_formats_at_an_odd_size(tmp_path, pixels):
    image = picture((191, 127))
    assert error(first_image(write_clip(tmp_path / "a.mkv", [image], codec="ffv1", pixels=pixels)), image) < 2.5


@pytest.mark.parametrize(
    ("pixels", "color_range", "code"),
    [("gray", 2, 200), ("gray", 1, 188), ("gray10le", 1, 751), ("gray16le", 2, 200 * 257), ("gray16le", 0, 200 * 257)],
)
def test_grey_video_follows_its_range(tmp_path, pixels, color_range, code):
    frame = av.VideoFrame.from_ndarray(np.full((48, 64), code, np.uint8 if pixels == "gray" else np.uint16), pixels)
    path = write_clip(tmp_path / "a.mkv", [frame], codec="ffv1", pixels=pixels, color_range=color_range)
    assert first_image(path)[9, 9].tolist() == [200, 200, 200]


@pytest.mark.parametrize(("kind", "channels"), [(b"PF", 3), (b"Pf", 1)])
def test_linear_light_is_refused(tmp_path, kind, channels):
    (tmp_path / "a.pfm").write_bytes(kind + b"\n8 8\n-1.0\n" + np.ones((8, 8, channels), "<f4").tobytes())
    with pytest.raises(InputError, match="linear light"):
        open_source(tmp_path / "a.pfm")


@pytest.mark.parametrize(
    ("suffix", "codec", "pixels"),
    [("mkv", "ffv1", "bgra"), ("mov", "prores_ks", "yuva444p10le"), ("webm", "libvpx-vp9", "yuva420p")],
)
def test_transparent_video_lies_over_black(tmp_path, suffix, codec, pixels):
    frames = [av.VideoFrame.from_ndarray(np.full((48, 64, 4), (200, 100, 50, 128), np.uint8), "rgba") for _ in range(9)]
    source = open_source(write_clip(tmp_path / f"a.{suffix}", frames, codec=codec, pixels=pixels), start=0.6)
    assert np.array([frame.image[9, 9] for frame in source.frames()]) == pytest.approx(
        np.full((3, 3), [100, 50, 25]), abs=1
    )


def test_a_transparent_webm_keeps_its_container_s_tags(tmp_path):
    rgba = np.dstack([picture(), np.full((64, 96), 255, np.uint8)])
    tags = {"options": {"lossless": "1"}, "color_trc": 18, "color_primaries": 9, "colorspace": 9}
    tags["prepare"] = lambda track: track.set_display_rotation(90)
    opaque, transparent = (
        write_clip(tmp_path / f"{p}.webm", [av.VideoFrame.from_ndarray(rgba, "rgba")], codec="vp9", pixels=p, **tags)
        for p in ("yuv420p", "yuva420p")
    )
    assert first_image(transparent).shape == (96, 64, 3)
    assert error(first_image(transparent), first_image(opaque)) < 4


def test_non_square_pixels_are_stretched_before_turning(tmp_path):
    prepare = lambda track: track.set_display_rotation(90)  # noqa: E731
    path = write_clip(tmp_path / "a.mp4", [picture((72, 64))], sample_aspect_ratio=Fraction(4, 3), prepare=prepare)
    assert error(first_image(path), np.rot90(picture((96, 64)))) < 2.5


def with_clean_aperture(path, size, offset):
    """Add a `clap` box to an MP4 of one frame. The offset is that of the aperture's centre."""
    data = path.read_bytes()
    clap = struct.pack(">I4s8i", 40, b"clap", size[0], 1, size[1], 1, offset[0], 1, offset[1], 1)
    at = data.index(b"stts") - 4  # the end of the sample entry
    grown = bytearray(data[:at] + clap + data[at:])
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = grown.index(kind, data.index(b"moov")) - 4
        struct.pack_into(">I", grown, start, struct.unpack_from(">I", grown, start)[0] + len(clap))
    first_sample = grown.index(b"stco") + 12
    struct.pack_into(">I", grown, first_sample, struct.unpack_from(">I", grown, first_sample)[0] + len(clap))
    path.write_bytes(grown)
    return path


@pytest.mark.parametrize("bars", [0, 16])
def test_the_container_s_crop_comes_before_turning_and_bars(tmp_path, bars):
    shown = np.pad(picture(), ((bars, bars), (0, 0), (0, 0)))
    stored = np.pad(shown, ((4, 12), (24, 8), (0, 0)), constant_values=255)
    path = write_clip(tmp_path / "a.mp4", [stored], prepare=lambda track: track.set_display_rotation(90))
    image = first_image(with_clean_aperture(path, shown.shape[1::-1], (8, -4)))
    assert error(image, np.rot90(picture()[2:-2] if bars else picture())) < 2.5


def test_variable_rate_keeps_true_times(tmp_path):
    times = np.cumsum(np.random.default_rng(0).choice([0.02, 0.5], 20))
    source = open_source(write_clip(tmp_path / "a.mkv", numbered(20), times=times))
    assert [frame.time for frame in source.frames()] == pytest.approx(times - times[0])
    assert source.fps == pytest.approx(19 / np.ptp(times), rel=0.01)
    assert not source.notes


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv", "h264"])
@pytest.mark.parametrize(("start", "end"), [(0, None), (1.3, 2.1), (2.95, None)])
def test_start_and_end_choose_exactly_those_frames(tmp_path, suffix, start, end):
    source = open_source(write_clip(tmp_path / f"a.{suffix}", numbered(40)), start=start, end=end)
    wanted = [index for index in range(40) if start <= index / 10 < (end or 9)]
    assert numbers_of(source) == numbers_of(source) == wanted
    assert [(f.index, round(f.time, 3)) for f in source.frames()] == [(i, i / 10) for i in range(len(wanted))]
    assert source.fps == 10 and not source.notes
    assert source.frame_count is None if suffix == "h264" else abs(source.frame_count - len(wanted)) <= 2


def test_a_start_just_before_an_open_key_frame(tmp_path):
    options = {"crf": "8", "x264-params": "open-gop=1:keyint=10:scenecut=0:b-adapt=0:bframes=3"}
    assert numbers_of(open_source(write_clip(tmp_path / "a.mp4", numbered(24), options=options), start=1.9))[0] == 19


def test_edit_list_hides_frames(tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", numbered(20), times=np.arange(-4, 16) / 10))
    assert numbers_of(source) == list(range(4, 20))
    assert not source.notes


def test_video_that_is_shorter_than_its_sound_is_not_called_truncated(tmp_path):
    video = write_clip(tmp_path / "video.mp4", numbered(10))
    sound = write_clip(tmp_path / "sound.mp4", numbered(40), sound=("aac", [1]))
    ffmpeg("-itsoffset", 1, "-i", video, "-i", sound, "-map", "0:v", "-map", "1:a", "-c", "copy", tmp_path / "a.mkv")
    source = open_source(tmp_path / "a.mkv")
    assert numbers_of(source) == list(range(10))
    assert (source.frame_count, source.notes) == (10, [])


def test_joined_streams_change_size_and_restart_their_clock(tmp_path):
    wide, square = picture((96, 64)), picture((192, 192), seed=1)
    parts = [write_clip(tmp_path / f"{i}.ts", [image] * 5).read_bytes() for i, image in enumerate((wide, square))]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    source = open_source(tmp_path / "a.ts")
    frames = list(source.frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(10) / 10)
    assert error(frames[-1].image, cv2.resize(square[32:160], (96, 64))) < 2
    assert "changes size" in source.notes[0]


def test_the_main_track_wins_over_cover_art_and_previews(tmp_path):
    clips = [write_clip(tmp_path / f"{n}.mp4", numbered(5, (n * 32, n * 24))) for n in (1, 2, 4)]
    inputs = [word for i, clip in enumerate(clips) for word in ("-i", clip)]
    tracks = ["-map", 0, "-map", 1, "-map", 2, "-c", "copy", "-c:v:2", "png", "-frames:v:2", 1]
    ffmpeg(*inputs, *tracks, "-disposition:v:2", "attached_pic", tmp_path / "a.mp4")
    source = open_source(tmp_path / "a.mp4")
    assert source.size == (64, 48)
    assert "2 video tracks" in source.notes[0]


def test_the_default_track_wins_over_a_larger_one(tmp_path):
    small, large = (write_clip(tmp_path / f"{n}.mp4", numbered(3 * n, (n * 32, n * 24))) for n in (1, 2))
    tracks = ["-map", 0, "-map", 1, "-c", "copy", "-disposition:v:0", 0, "-disposition:v:1", "default"]
    ffmpeg("-i", large, "-i", small, *tracks, tmp_path / "a.mkv")
    source = open_source(tmp_path / "a.mkv")
    assert source.size == (32, 24) and numbers_of(source) == [0, 1, 2]


@pytest.mark.parametrize(("order", "first"), [("tff", 0), ("bff", 1)])
def test_interlaced_video_has_no_combs(tmp_path, order, first):
    woven = np.full((8, 64, 128, 3), 60, np.uint8)
    for field in range(16):
        woven[field // 2, (first + field) % 2 :: 2, 6 * field : 6 * field + 20] = 200
    clip = write_clip(tmp_path / "in.mp4", list(woven), options={"qp": "0"})
    ffmpeg("-i", clip, "-vf", f"setfield={order}", "-flags", "+ildct", "-crf", 8, tmp_path / "a.mp4")
    frames = list(open_source(tmp_path / "a.mp4").frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(8) / 10)
    assert error(frames[4].image, np.repeat(woven[4, first::2], 2, axis=0)) < 1 < error(woven[4, 1::2], woven[4, ::2])


def test_video_too_small_to_deinterlace_is_left_as_it_is(tmp_path):
    path = write_clip(tmp_path / "a.mp4", numbered(3, (4, 4)), options={"crf": "8", "x264-params": "tff=1"})
    assert numbers_of(open_source(path)) == [0, 1, 2]


@pytest.mark.parametrize("bars", [((20, 20), (0, 0)), ((0, 0), (30, 30))])
def test_black_bars_are_removed_after_a_fade_in(tmp_path, bars):
    boxed = np.pad(picture(), (*bars, (0, 0)))
    source = open_source(write_clip(tmp_path / "a.mp4", [boxed * 0] * 2 + [boxed] * 8))
    inner = picture()[2:-2] if bars[0][0] else picture()[:, 2:-2]
    assert error(list(source.frames())[-1].image, inner) < 2
    assert "black bars" in source.notes[0]


def test_darkness_is_not_a_bar(tmp_path):
    night_sky = np.pad(picture(), ((30, 0), (0, 0), (0, 0)))
    vignette = np.uint8(picture() * np.clip(1 - np.abs(np.linspace(-1.2, 1.2, 64)), 0, 1)[:, None, None] ** 2)
    tunnel_mouth = [np.pad(picture((96, 32)), ((16, 16), (0, 0), (0, 0)))] * 5 + [picture()] * 5
    for frames in ([night_sky], [vignette], tunnel_mouth):
        assert open_source(write_clip(tmp_path / "a.mp4", frames)).size == frames[0].shape[1::-1]


def test_panoramas_are_known_by_tag_or_by_content(tmp_path):
    sphere = scenes.panorama(512)
    with PanoramaWriter(tmp_path / "tagged.mp4", (96, 64), 10) as writer:
        writer.write(picture(), 0)
    tagged = open_source(tmp_path / "tagged.mp4")
    assert tagged.is_panorama and tagged.size == (96, 48)
    assert open_source(write_clip(tmp_path / "a.mp4", [sphere * 0] * 2 + [sphere] * 4)).is_panorama
    pair = open_source(write_clip(tmp_path / "a.mp4", [np.vstack([sphere, sphere])]))
    assert (pair.is_panorama, pair.stereo, pair.size) == (True, "top-bottom", (512, 256))
    film, _ = scenes.pan(sphere, 2, (256, 128), 70)
    assert not open_source(write_clip(tmp_path / "a.mp4", film)).is_panorama


@pytest.mark.parametrize(
    ("mode", "axis", "stereo"), [("top_bottom", 0, "top-bottom"), ("left_right", 1, "side-by-side")]
)
def test_stereo_gives_one_eye(tmp_path, mode, axis, stereo):
    pair = np.concatenate([picture(), picture(seed=1)], axis)
    prepare = lambda track: track.metadata.update(stereo_mode=mode)  # noqa: E731
    source = open_source(write_clip(tmp_path / "a.mkv", [pair], prepare=prepare))
    assert (source.stereo, source.size) == (stereo, (96, 64))
    assert error(next(source.frames()).scaled((96, 64)), picture()) < 2


def test_other_projections_are_refused(tmp_path):
    with PanoramaWriter(tmp_path / "a.mp4", (96, 64), 10) as writer:
        writer.write(picture(), 0)
    (tmp_path / "a.mp4").write_bytes((tmp_path / "a.mp4").read_bytes().replace(b"\x1cequi", b"\x1ccbmp"))
    with pytest.raises(InputError, match="cube map"):
        open_source(tmp_path / "a.mp4")


@pytest.mark.parametrize(("suffix", "b_frames"), [("mp4", 0), ("mp4", 3), ("mkv", 3), ("flv", 3), ("avi", 0)])
def test_a_truncated_file_yields_its_good_part(tmp_path, suffix, b_frames):
    frames = [picture(seed=seed) for seed in range(40)]
    path = write_clip(
        tmp_path / f"a.{suffix}",
        frames,
        options={"crf": "8", "x264-params": f"bframes={b_frames}:b-adapt=0:scenecut=0"},
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    source = open_source(path)
    errors = [error(frame.image, frames[round(frame.time * 10)]) for frame in source.frames()]
    assert 15 < len(errors) < 35 and max(errors) < 2
    assert any("stops at" in note for note in source.notes)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_damage_gives_frames_or_a_clear_error(tmp_path, suffix):
    clean = np.fromfile(write_clip(tmp_path / f"a.{suffix}", numbered(6), sound=("aac", [0.2])), np.uint8)
    random = np.random.default_rng(0)
    for _ in range(40):
        damaged = clean.copy()
        damaged[random.integers(len(clean), size=12)] = random.integers(256, size=12)
        damaged.tofile(path := tmp_path / f"damaged.{suffix}")
        try:
            source = open_source(path)
        except InputError as failure:
            assert path.name in str(failure) and "\n" not in str(failure)
        else:
            times = [frame.time for frame in source.frames() if frame.scaled((32, 24)).shape == (24, 32, 3)]
            assert times[0] == 0 and (np.diff(times) > 0).all()
            with PanoramaWriter(tmp_path / "out.mp4", (64, 48), source.fps, sound_from=source) as writer:
                for time in times:
                    writer.write(numbered(1)[0], time)


def test_a_huge_video_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W16384 H8200 F30:1 Ip C420\nFRAME\n")
    with pytest.raises(InputError, match="16384×8200 is over the limit"):
        open_source(tmp_path / "a.y4m")


def test_a_video_longer_than_the_limit_is_refused_unless_cut(tmp_path):
    path = write_clip(tmp_path / "a.mkv", numbered(2), times=[0, 30 * 3600])
    with pytest.raises(InputError, match="30 hours"):
        open_source(path)
    assert numbers_of(open_source(path, end=5)) == [0]


@pytest.mark.parametrize("name", ["a b é 日本.mp4", "100%d.mp4", "-.mp4", "concat:a.mp4", "pipe:0", "a?b#c*.mp4"])
def test_names_are_only_names(tmp_path, monkeypatch, name):
    if sys.platform == "win32" and set(name) & set(":?*"):
        pytest.skip("Windows forbids the name")
    monkeypatch.chdir(tmp_path)
    with PanoramaWriter(name, (64, 48), 10) as writer:
        for index, image in enumerate(numbered(3)):
            writer.write(image, index / 10)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert numbers_of(open_source(name)) == [0, 1, 2]


def test_frames_convert_on_other_threads_after_reading_has_stopped(tmp_path):
    images = [picture(seed=seed) for seed in range(12)]
    frames = list(islice(open_source(write_clip(tmp_path / "a.mp4", images)).frames(), 8))
    with ThreadPoolExecutor(4) as pool:
        assert max(map(error, pool.map(lambda f: f.scaled(f.size), frames * 4), images[:8] * 4)) < 2
