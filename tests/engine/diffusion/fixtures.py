"""Fixtures of the tests that run diffusion models. A conftest.py beside each imports them."""

import shutil

import pytest


@pytest.fixture(scope="session")
def tiny_vace(tmp_path_factory):
    from tests.checkpoints import save_wan

    return save_wan(tmp_path_factory.mktemp("tiny-vace"))


@pytest.fixture
def vace_copy(tiny_vace, tmp_path):
    """One that a test may damage."""
    return shutil.copytree(tiny_vace, tmp_path / "model")
