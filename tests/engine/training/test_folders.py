import pytest

from world360.engine.training.folders import footage_in, given_caption
from world360.errors import InputError


def test_footage_is_found_through_links_and_beside_the_output(tmp_path):
    for name in ("data/a.jpg", "data/a.txt", "data/.cache/b.jpg", "data/out/c.png", "disk/d [1].mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (data := tmp_path / "data").joinpath("more").symlink_to(tmp_path / "disk")
    assert [path.name for path in footage_in(data, data / "out")] == ["a.jpg", "d [1].mp4"]
    assert len(footage_in(data, tmp_path)) == 3  # an output that holds the data hides none of it


def test_links_that_lead_back_or_to_the_output_add_nothing(tmp_path):
    for name in ("data/trip/a.jpg", "disk/b.jpg", "disk/model/c.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {"data/trip/up": "data", "data/trip/again": "data", "data/disk": "disk"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert [path.name for path in footage_in(tmp_path / "data", tmp_path / "disk/model")] == ["b.jpg", "a.jpg"]


@pytest.mark.parametrize(("name", "encoding"), [("a.TXT", "utf-8"), ("a.txt", "utf-8-sig"), ("a.txt", "utf-16-le")])
def test_captions_as_people_save_them(tmp_path, name, encoding):
    (tmp_path / name).write_text("A lake,\nat dusk\n", encoding, newline="\r\n")
    assert given_caption(tmp_path / "a.jpg") == "A lake, at dusk"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("A café", encoding)
    with pytest.raises(InputError, match="save it as UTF-8"):
        given_caption(tmp_path / "a.jpg")


def test_of_a_world_only_the_panorama_is_footage(tmp_path):
    ours = "world.json", "panorama.mp4", "observed.mp4", "skybox.png", "colmap/images/a.jpg", "export-web/skybox.png"
    for name in (*ours, "mine.mp4", "more/b.jpg"):
        (tmp_path / "world" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "world" / name).touch()
    assert [path.name for path in footage_in(tmp_path, tmp_path / "new")] == ["mine.mp4", "b.jpg", "panorama.mp4"]


def test_earlier_runs_among_the_data_are_not_footage(tmp_path):
    ours = "model/training/recipe.json", "model/training/samples/1.jpg", "e/report.html", "e/results.json", "e/1.jpg"
    for name in ("a.jpg", "trip/report.html", "trip/b.jpg", *ours):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in footage_in(tmp_path, tmp_path / "new")] == ["a.jpg", "b.jpg"]
