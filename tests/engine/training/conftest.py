import pytest

from tests import runs
from tests.engine.diffusion.fixtures import *  # noqa: F403


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return runs.write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """A captioned video and a photo."""
    folder = runs.write_photos(tmp_path_factory.mktemp("footage"), 1)
    runs.write_video(folder / "spin.mp4", runs.spinning(10))
    (folder / "spin.txt").write_text("a village")
    return folder


@pytest.fixture(scope="session")
def bases(tmp_path_factory, tiny_vace):
    from tests.checkpoints import save_wan

    wan, flux = save_wan(tmp_path_factory.mktemp("wan"), vace=False), runs.save_flux(tmp_path_factory.mktemp("flux"))
    return {"wan": wan, "vace": tiny_vace, "flux": flux}
