import re
import struct
import threading

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.media.clips import (
    beeps_in,
    error,
    exiftool,
    ffmpeg,
    ffprobe,
    numbered,
    numbers_of,
    picture,
    write_clip,
)
from world360.engine.media import MaskWriter, PanoramaWriter, VideoWriter, open_source, spherical
from world360.errors import OutputError
from world360.native.region import Region

SIZE = (128, 64)


def copy(source, path):
    with PanoramaWriter(path, SIZE, source.fps, sound_from=source) as writer:
        for frame in source.frames():
            writer.write(frame.scaled(SIZE), frame.time)
    return path


def test_other_tools_see_a_tagged_sphere_in_the_right_colours(tmp_path):
    path = copy(open_source([np.full((64, 128, 3), (10, 200, 30), np.uint8)] * 3), tmp_path / "a.mp4")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    (track,) = ffprobe(path)["streams"]
    assert "equirectangular" in [data.get("projection") for data in track["side_data_list"]]
    assert [track[f"color_{tag}"] for tag in ("space", "transfer", "primaries", "range")] == ["bt709"] * 3 + ["tv"]
    assert (track["avg_frame_rate"], track["nb_frames"], float(track["duration"])) == ("30/1", "3", 0.1)
    decoded = ffmpeg(
        "-i", path, "-sws_flags", "accurate_rnd+full_chroma_int", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"
    )
    assert np.abs(np.frombuffer(decoded, np.uint8).reshape(-1, 3) - [10, 200, 30]).max() <= 2
    assert exiftool(path)["ProjectionType"] == "equirectangular"


def test_the_spherical_boxes_come_before_the_optional_ones(tmp_path):
    written = copy(open_source(numbered(1)), tmp_path / "a.mp4").read_bytes()
    assert re.findall(rb"avcC|st3d|sv3d|colr|btrt", written) == [b"avcC", b"st3d", b"sv3d", b"colr", b"btrt"]


def test_a_plain_video_keeps_its_times_and_is_no_sphere(tmp_path):
    times, buffer = [0, 0.01, 0.5, 0.55, 2.0, 2.1, 7], picture(SIZE)
    with VideoWriter(tmp_path / "a.mp4", SIZE, 29.97) as writer:
        for seed, time in enumerate(times):
            buffer[:] = picture(SIZE, seed)
            writer.write(buffer, time)
    source = open_source(tmp_path / "a.mp4")
    assert not source.is_panorama
    assert [frame.time for frame in source.frames()] == pytest.approx(times, abs=1e-4)
    assert max(error(frame.image, picture(SIZE, frame.index)) for frame in source.frames()) < 3
    assert not source.notes


@given(st.lists(st.sampled_from([0.001, 0.033, 0.034, 0.5, 40]), min_size=0, max_size=12))
def test_every_frame_comes_back_at_its_time(tmp_path_factory, gaps):
    path, times = tmp_path_factory.mktemp("times") / "a.mp4", np.cumsum([0, *gaps])
    with VideoWriter(path, SIZE, 30) as writer:
        for time in times:
            writer.write(picture(SIZE), time)
    assert [frame.time for frame in open_source(path).frames()] == pytest.approx(times, abs=1e-4)


def test_naming_the_changed_block_gives_the_same_file(tmp_path):
    random, image = np.random.default_rng(0), picture(SIZE)
    with PanoramaWriter(tmp_path / "a.mp4", SIZE, 30) as told, PanoramaWriter(tmp_path / "b.mp4", SIZE, 30) as untold:
        for index in range(60):
            top, left = random.integers((64, 128)).tolist()
            region = Region(top, left, *random.integers((65 - top, 129)).tolist())
            for where, _ in region.pieces(128):
                image[where] = random.integers(256, size=3)
            told.write(image, index / 30, region)
            untold.write(image, index / 30)
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()


@pytest.mark.parametrize(("start", "end"), [(0, None), (1.35, 3.0)])
@pytest.mark.parametrize(
    ("suffix", "codec", "kept"),
    [
        ("mp4", "aac", "aac"),
        ("mp4", "mp3", "mp3"),
        ("mkv", "aac", "aac"),
        ("ts", "aac", "aac"),
        ("mkv", "libopus", "aac"),
        ("mov", "pcm_s16le", "aac"),
    ],
)
def test_sound_stays_in_step_and_ends_with_the_frames(tmp_path, suffix, codec, kept, start, end):
    times = np.cumsum(np.tile([0.05, 0.15], 20)) - 0.05
    clip = write_clip(tmp_path / f"in.{suffix}", numbered(40), times=times, sound=(codec, [0.4, 1.6, 2.6, 3.6]))
    source = open_source(clip, start=start, end=end)
    path = copy(source, tmp_path / "a.mp4")
    kept_times = times[(times > start - 1e-6) & (times < (end or 9) - 1e-6)]
    beeps = [beep - kept_times[0] for beep in (0.4, 1.6, 2.6, 3.6) if start < beep < (end or 9)]
    assert beeps_in(path) == pytest.approx(beeps, abs=0.003)
    with av.open(str(path)) as container:
        video, sound = container.streams
        assert sound.codec_context.codec.canonical_name == kept
        assert sound.duration * sound.time_base == pytest.approx(video.duration * video.time_base, abs=0.11)


def test_edit_lists_keep_the_sound_in_step(tmp_path):
    """Cutting without encoding hides the frames before the cut; an empty edit holds a track back."""
    clip = write_clip(tmp_path / "in.mp4", numbered(30), sound=("aac", [0.4, 1.6, 2.6]))
    delayed = "-itsoffset", 1, "-i", clip, "-i", clip
    for name, inputs, first, beeps in [
        ("cut.mp4", ("-ss", 1.3, "-i", clip), 13, [0.3, 1.3]),
        ("late video.mp4", (*delayed, "-map", "0:v", "-map", "1:a"), 0, [0.6, 1.6]),
        ("late sound.mp4", (*delayed, "-map", "1:v", "-map", "0:a"), 0, [1.4, 2.6]),
    ]:
        ffmpeg(*inputs, "-c", "copy", tmp_path / name)
        source = open_source(tmp_path / name)
        assert numbers_of(source) == list(range(first, 30)) and not source.notes
        assert beeps_in(copy(source, tmp_path / "a.mp4")) == pytest.approx(beeps, abs=0.003)


def test_sound_that_starts_before_the_video_is_cut(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", numbered(10), times=1 + np.arange(10) / 10, sound=("flac", [0.5, 1.5]))
    assert beeps_in(copy(open_source(clip), tmp_path / "a.mp4")) == pytest.approx([0.5], abs=0.003)


@pytest.mark.parametrize("sound", [("-c:a", "mp3", "-ar", 8000), ("-c:a", "ac3", "-af", "pan=5.1|FL=c0|FR=c0|FC=c0")])
def test_sound_that_mp4_players_refuse_becomes_aac(tmp_path, sound):
    clip = write_clip(tmp_path / "in.mov", numbered(10), sound=("pcm_s16le", [0.5]))
    ffmpeg("-i", clip, "-c:v", "copy", *sound, tmp_path / "in.mkv")
    path = copy(open_source(tmp_path / "in.mkv"), tmp_path / "a.mp4")
    assert ffprobe(path)["streams"][1]["codec_name"] == "aac"
    assert beeps_in(path) == pytest.approx([0.5], abs=0.01)


def test_no_metadata_of_the_input_is_kept(tmp_path):
    def prepare(track):
        track.container.metadata.update(location="+51.5000-000.1200/", title="private")
        track.metadata.update(handler_name="private")

    clip = write_clip(tmp_path / "in.mp4", numbered(5), sound=("aac", [0.1]), prepare=prepare)
    assert b"loci" in clip.read_bytes() and b"private" in clip.read_bytes()
    written = copy(open_source(clip), tmp_path / "a.mp4").read_bytes()
    assert b"loci" not in written and b"private" not in written


def test_a_phone_s_location_is_not_kept(tmp_path):
    clip, place = write_clip(tmp_path / "in.mp4", numbered(5), sound=("aac", [0.1])), "+51.5000-000.1200/"
    tag = "-movflags", "use_metadata_tags", "-metadata", f"com.apple.quicktime.location.ISO6709={place}"
    ffmpeg("-i", clip, "-c", "copy", *tag, phone := tmp_path / "phone.mov")
    assert place.encode() in phone.read_bytes()
    assert place.encode() not in copy(open_source(phone), tmp_path / "a.mp4").read_bytes()


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failure_keeps_the_old_file_and_leaves_nothing_behind(tmp_path, failure):
    (path := tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(failure), PanoramaWriter(path, SIZE, 30) as writer:
        writer.write(picture(SIZE), 0)
        raise failure
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("encoder")]


def test_a_full_disk_is_reported(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    noise = np.random.default_rng(0).integers(256, size=(200, 64, 128, 3), dtype=np.uint8)
    source = open_source(noise)
    copy(open_source(noise[:1]), tmp_path / "a.mp4").unlink()  # kernels are cached before the limit applies
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OutputError, match=r"a\.mp4: cannot be written"):
            copy(source, tmp_path / "a.mp4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("a.mp4", (127, 64), "even"), ("a.mp4", SIZE, "no frames"), ("no/a.mp4", SIZE, "written")],
)
def test_what_cannot_be_written(tmp_path, name, size, cause):
    with pytest.raises(OutputError, match=cause), PanoramaWriter(tmp_path / name, size, 30):
        pass
    assert not list(tmp_path.iterdir())


def write_masks(path, runs):
    """Change a mask in place, and write each state several times."""
    random, mask, written = np.random.default_rng(0), np.zeros(SIZE[::-1], bool), []
    with MaskWriter(path, SIZE, 30) as writer:
        for run in runs:
            mask[random.integers(64) :, random.integers(128) :] ^= True
            for _ in range(run):
                writer.write(mask, len(written) / 30)
                written.append(mask.copy())
    return np.array(written)


@pytest.mark.parametrize("runs", [[1], [1, 1, 1, 2, 1, 40, 1, 1, 17, 16, 15, 3], [1] * 20 + [700]])
def test_masks_come_back_exactly_in_another_decoder(tmp_path, runs):
    masks = write_masks(path := tmp_path / "a.mp4", runs)
    source = open_source(path)
    assert source.is_panorama
    assert [frame.time for frame in source.frames()] == pytest.approx(np.arange(len(masks)) / 30)
    assert np.array_equal([frame.grey(SIZE) > 127 for frame in source.frames()], masks)
    decoded = ffmpeg("-err_detect", "+explode+bitstream", "-i", path, "-pix_fmt", "gray", "-f", "rawvideo", "-")
    assert np.array_equal(np.frombuffer(decoded, np.uint8).reshape(masks.shape) > 127, masks)


def test_repeated_masks_take_few_bytes_and_can_be_sought(tmp_path):
    masks = write_masks(path := tmp_path / "a.mp4", [1000])
    assert path.stat().st_size < 25 * 1000
    assert np.array_equal(next(open_source(path, start=25).frames()).grey(SIZE) > 127, masks[0])


def test_repeated_masks_are_numbered_without_gaps(tmp_path):
    """FFmpeg forgives a gap in H.264's frame_num. Hardware decoders need not."""
    write_masks(tmp_path / "a.mp4", [1, 1, 40, 1, 20])
    with av.open(str(tmp_path / "a.mp4")) as container:
        packets = [(packet.is_keyframe, bytes(packet)) for packet in container.demux() if packet.size]
    expected = 0
    for is_key, packet in packets:
        expected = 0 if is_key else (expected + 1) % 16
        if not is_key:  # after the length and the NAL header: first_mb 0, slice type 5 and PPS 0, then frame_num
            bits = f"{struct.unpack_from('>H', packet, 5)[0]:016b}"
            assert bits[:11] == f"1001101{expected:04b}"


def test_marking_a_damaged_header_fails_cleanly_or_keeps_its_length(tmp_path):
    prepare = lambda track: track.container.metadata.update(spherical.PADDING)  # noqa: E731
    clean = np.fromfile(write_clip(path := tmp_path / "a.mp4", numbered(2), prepare=prepare), np.uint8)
    samples, random, marked = clean.tobytes().index(b"mdat") - 4, np.random.default_rng(0), 0
    for _ in range(500):
        damaged = clean.copy()
        damaged[random.integers(samples, size=8)] = random.choice([0, 1, 7, 255], size=8)
        damaged.tofile(path)
        try:
            spherical.mark_spherical(path)
        except ValueError:
            assert path.read_bytes() == damaged.tobytes()
        else:
            marked += 1
            assert path.read_bytes()[samples:] == clean[samples:].tobytes() and b"sv3d" in path.read_bytes()
    assert 50 < marked < 450
