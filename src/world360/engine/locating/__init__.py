"""Finding where a picture lies in a panorama, and following an input through what a generator made of it."""

from world360.engine.locating.search import Locator, find_camera

__all__ = ["Locator", "find_camera"]
