"""The world memory: what has been seen or invented, kept so that it is never imagined twice."""

from world360.engine.memory.base import Recall, WorldMemory
from world360.engine.memory.sphere import SphereMemory
from world360.engine.memory.walk import WalkMemory

__all__ = ["Recall", "SphereMemory", "WalkMemory", "WorldMemory"]
