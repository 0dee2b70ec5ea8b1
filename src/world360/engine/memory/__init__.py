"""The world memory: what has been seen or invented, kept so that it is never imagined twice."""

from world360.engine.memory.sphere import Recall, WorldMemory

__all__ = ["Recall", "WorldMemory"]
