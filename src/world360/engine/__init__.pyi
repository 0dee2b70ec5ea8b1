from .api import generate_world as generate_world
from .api import stream_world as stream_world
from .frames import Frame as Frame
from .scene.export import export_world as export_world
from .scene.reconstruct import reconstruct_world as reconstruct_world
from .settings import Settings as Settings
from .world import World as World
