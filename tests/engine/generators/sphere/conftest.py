from tests.engine.diffusion.fixtures import *  # noqa: F403
