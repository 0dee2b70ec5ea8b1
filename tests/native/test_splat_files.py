import gzip
import shutil
import struct
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import zstandard
from scipy.spatial.transform import Rotation

from tests.splat_reference import covariances, random_splats, read_ply
from world360.errors import InputError, OutputError
from world360.native import Camera, Splats, render_splats, rotation_from_angles
from world360.native.splats import MAX_SPLATS, quaternions_from_matrices


def assert_alike(found, wanted, position=2e-4, shape=0.1, colour=0.02):
    """Within what the compressed formats keep. Shapes are compared as covariances, since quaternions are not unique."""
    np.testing.assert_allclose(found.means, wanted.means, atol=position)
    np.testing.assert_allclose(found.opacities, wanted.opacities, atol=0.003)
    np.testing.assert_allclose(found.sh, wanted.sh.clip(-3.33, 3.33), atol=colour)
    error, size = (
        np.linalg.norm(each, axis=(1, 2)) for each in (covariances(found) - covariances(wanted), covariances(wanted))
    )
    assert (error < shape * size).all()


def test_a_ply_has_the_62_standard_properties():
    splats = random_splats(5, degree=1)
    rows = read_ply(splats.to_ply())
    assert len(rows.dtype.names) == 62 and rows.dtype.names[:7] == ("x", "y", "z", "nx", "ny", "nz", "f_dc_0")
    assert (rows["f_rest_16"] == splats.sh[:, 2, 1]).all()  # all red, then all green
    assert not rows["f_rest_3"].any()
    assert (rows["rot_0"] == splats.rotations[:, 0]).all() and (rows["opacity"] == splats.opacity_logits).all()


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("count", [0, 300])
def test_round_trips(degree, count):
    splats = random_splats(count, degree)
    for found, wanted in zip(Splats.from_ply(splats.to_ply(degree)).arrays, splats.arrays, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert_alike(Splats.from_spz(splats.to_spz()), splats)


def test_spz_is_version_2_with_y_up_and_stretches_to_a_large_world():
    splats = replace(random_splats(1), means=np.array([[1.0, -2.0, 3.0]]))
    body = gzip.decompress(splats.to_spz())
    assert struct.unpack("<4sIIBB", body[:14]) == (b"NGSP", 2, 1, 0, 12)
    assert [int.from_bytes(body[at : at + 3], "little", signed=True) / 4096 for at in (16, 19, 22)] == [1, 2, -3]
    far = replace(splats, means=splats.means * 5000)
    np.testing.assert_allclose(Splats.from_spz(far.to_spz()).means, far.means, atol=0.01)


@pytest.mark.parametrize("suffix", [".ply", ".spz"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nothing_that_is_not_finite_reaches_a_file(tmp_path, suffix, bad):
    splats = random_splats(20, degree=1)
    for row, array in enumerate(splats.arrays):
        array[row : row + 1].flat[-1] = bad
    splats.rotations[5] = 0
    splats.save(tmp_path / f"a{suffix}")
    assert_alike(Splats.load(tmp_path / f"a{suffix}").with_degree(1), splats[6:])
    assert len(read_ply(splats.to_ply())) == 14


def test_wholly_opaque_and_flat_splats_of_an_editor_are_kept():
    data = random_splats(4).to_ply(0)
    rows = read_ply(data).copy()
    rows["opacity"][0], rows["scale_1"][1], rows["scale_1"][2], rows["opacity"][3] = np.inf, -np.inf, np.inf, np.nan
    opaque, flat = (kept := Splats.from_ply(data[: -rows.nbytes] + rows.tobytes())).means
    assert np.array_equal(opaque, [rows[0][axis] for axis in "xyz"]) and flat[0] == rows[1]["x"]
    assert 15 < kept.opacity_logits[0] < np.inf and -np.inf < kept.log_scales[1, 1] < -15


def test_a_ply_from_another_tool_reads_the_same():
    """Big-endian doubles in another order, no normals, an extra property, no faces, a comment and CRLF."""
    splats = random_splats(9)
    rows = read_ply(splats.to_ply(0))
    names = [name for name in reversed(rows.dtype.names) if not name.startswith("n")]
    header = ["ply", "format binary_big_endian 1.0", "comment déjà vu", "element vertex 9", "property uchar label"]
    table = np.zeros(9, [("label", "u1"), *((name, ">f8") for name in names)])
    table[names] = rows[names]
    header += [*(f"property double {name}" for name in names), "element face 0", "property list uchar int vertex_index"]
    text = "\r\n".join([*header, "end_header", ""])
    assert Splats.from_ply(text.encode() + table.tobytes()).to_ply() == splats.to_ply()


def test_files_that_cannot_be_used_are_named(tmp_path):
    good = random_splats(9).to_ply()
    too_many = gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", 2, MAX_SPLATS + 1, 0, 12, 0, 0))
    for name, content, cause in [
        ("empty.ply", b"", "not a PLY"),
        ("short.ply", good[:-1], "cut short"),
        ("points.ply", good.replace(b"scale_0", b"other_0"), "no property scale_0"),
        ("twice.ply", good.replace(b"float nx", b"float ny"), "a line that cannot be read"),
        ("text.ply", good.replace(b"binary_little_endian", b"ascii"), "is text"),
        ("mesh.ply", good.replace(b"end_h", b"element face 1\nproperty list uchar int v\nend_h"), "a mesh"),
        ("huge.ply", good.replace(b"vertex 9", b"vertex 999999999999"), "the limit is"),
        ("huge.spz", too_many, "the limit is"),
        ("wrong.spz", good, "not an SPZ"),
        ("a.splat", good, ".ply or .spz"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            Splats.load(tmp_path / name)
    with pytest.raises(InputError, match=r"absent\.ply"):
        Splats.load(tmp_path / "absent.ply")
    with pytest.raises(OutputError, match="absent"):
        random_splats(1).save(tmp_path / "absent" / "a.ply")


def test_a_file_over_the_limit_is_not_read_past_its_header(tmp_path):
    header = random_splats(1).to_ply().replace(b"vertex 1", b"vertex %d" % (MAX_SPLATS + 1))
    (tmp_path / "a.ply").write_bytes(header + bytes(20_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="the limit is"):
            Splats.load(tmp_path / "a.ply")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_spz_4_skips_unknown_extensions_and_refuses_other_axes():
    def one_splat(axes):
        records = struct.pack("<II3s", 0x12340001, 3, b"abc") + struct.pack("<III", 0xADBE0003, 4, axes)
        header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, 1, 0, 0, 2, 1, 32 + len(records))
        frame = zstandard.compress(bytes([1, 0, 0, 2, 0, 0, 3, 0, 0]) + bytes(11))
        return header + records + struct.pack("<QQ", len(frame), 20) + frame

    assert Splats.from_spz(one_splat(axes=4)).means.tolist() == [[1, -2, -3]]
    with pytest.raises(InputError, match="axes of its own"):
        Splats.from_spz(one_splat(axes=6))


def fuzz(data, read, wrap=bytes, rounds=300):
    """Damage is refused with an InputError, or gives finite splats."""
    rng, refused = np.random.default_rng(0), 0
    for _ in range(rounds):
        damaged = bytearray(data[: rng.integers(1, len(data))] if rng.random() < 0.2 else data)
        for at in (len(damaged) * rng.random(rng.integers(1, 4)) ** 3).astype(int):
            damaged[at] = rng.choice([0, 255, ord("9"), ord(" "), ord("\n"), rng.integers(256)])
        try:
            splats = read(wrap(damaged))
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
        else:
            assert all(np.isfinite(array).all() for array in splats.arrays)
    assert refused > rounds / 10


@pytest.mark.filterwarnings("error")
def test_damaged_files():
    splats = random_splats(30, degree=1)
    fuzz(splats.to_ply(), Splats.from_ply)
    fuzz(splats.to_spz(), Splats.from_spz)
    fuzz(gzip.decompress(splats.to_spz()), Splats.from_spz, gzip.compress)


@pytest.mark.filterwarnings("error")
def test_files_of_other_makers(shared):
    folder = shared / "data" / "splats"
    train = Splats.load(folder / "train_1000_sh3.ply")
    assert (
        train.to_ply().partition(b"end_header")[2]
        == (folder / "train_1000_sh3.ply").read_bytes().partition(b"end_header")[2]
    )
    assert len(Splats.load(folder / "guitar.compressed.ply")) == 90_854
    for version in (2, 3, 4):
        splats = Splats.load(folder / f"synthetic_4_splats_v{version}.spz")
        assert sorted(np.abs(splats.means).sum(axis=1)) == [0, 1, 1, 2]
        np.testing.assert_allclose(splats.opacities, 0.9, atol=0.005)
    fuzz((folder / "synthetic_4_splats_v4.spz").read_bytes(), Splats.from_spz)
    fuzz((folder / "guitar.compressed.ply").read_bytes().replace(b"90854", b"00100")[:30_000], Splats.from_ply)


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs `npm install -g @playcanvas/splat-transform`")
def test_splat_transform_agrees_both_ways(tmp_path):
    splats = random_splats(200, degree=3)
    splats = replace(splats, sh=splats.sh.clip(-3, 3))[np.argsort(splats.means[:, 0])]

    def converted(source, result, *options):
        splats.save(tmp_path / source)
        command = [shutil.which("splat-transform"), "-w", "-q", *options, tmp_path / source, tmp_path / result]
        subprocess.run(command, check=True, capture_output=True)
        return Splats.load(tmp_path / result)

    assert_alike(converted("ours.ply", "theirs.ply"), splats, position=1e-6, shape=1e-5, colour=1e-6)
    assert_alike(converted("ours.spz", "theirs.ply"), splats)
    for version in "34":
        assert_alike(converted("ours.ply", "theirs.spz", "--spz-version", version), splats, colour=0.07)
    shuffled = converted("ours.ply", "theirs.compressed.ply")
    nearest = np.linalg.norm(splats.means[:, None] - shuffled.means, axis=2).argmin(axis=1)
    assert_alike(shuffled[nearest], splats, position=0.01, colour=0.03)


def test_quaternions_of_matrices():
    turns = Rotation.concatenate([Rotation.random(50, rng=0), Rotation.from_rotvec(np.pi * np.eye(3))])
    found = Rotation.from_quat(quaternions_from_matrices(turns.as_matrix()), scalar_first=True)
    np.testing.assert_allclose(found.as_matrix(), turns.as_matrix(), atol=1e-12)


def test_moved_splats_look_the_same_to_a_camera_moved_alike():
    splats, turn, shift = random_splats(200, degree=3), rotation_from_angles(130, -40, 70), np.array([3.0, -1, 2])
    before = render_splats(splats, Camera(64, 48, 80))
    after = render_splats(splats.transformed(turn, shift, 2.5), Camera(64, 48, 80, turn, shift))
    assert before.std() > 20 and np.abs(before.astype(int) - after).max() <= 1


def test_importance_is_opacity_times_solid_angle():
    splats = random_splats(1, degree=1)[np.zeros(4, int)]
    splats.means[0] *= 3  # a ninth
    splats.log_scales[1] += 1
    splats.opacity_logits[2] = -9
    assert splats.importance_order().tolist() == [1, 3, 0, 2]
    joined = Splats.concatenate([random_splats(2), splats[1:]])
    assert (len(joined), joined.degree) == (5, 1) and not joined.sh[:2, 1:].any()


def test_files_need_neither_numba_nor_torch():
    code = "import sys, numpy as np; from world360.native import Splats; o = np.ones"
    code += "; s = Splats(o((1, 3)), o((1, 3)), o((1, 4)), o(1), o((1, 1, 3)))"
    code += "; Splats.from_spz(Splats.from_ply(s.to_ply()).to_spz()); assert not {'numba', 'torch'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
