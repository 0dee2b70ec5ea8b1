"""A running camera: its lens, its rotation in every frame, and which way is down."""

from world360.engine.tracking.given import GivenCameras, cameras_from_colmap
from world360.engine.tracking.live import track_live
from world360.engine.tracking.tracker import Tracker

__all__ = ["GivenCameras", "Tracker", "cameras_from_colmap", "track_live"]
