import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

# No test may download a model, find one that the user has, or leave anything in the user's caches.
_hub = TemporaryDirectory(prefix="world360-hub-")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=f"{_hub.name}/hub", HF_ASSETS_CACHE=f"{_hub.name}/assets")

os.environ["ACCELERATE_USE_CPU"] = "1"  # or a Mac would train on its GPU
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # PyTorch's threads would spin against the other workers'
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // int(workers))))

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real footage and the miniature model, which only maintainers have."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the test data in ../shared, which is not part of the project")
    return folder
