"""A running camera: its lens, its rotation in every frame, and which way is down."""

from world360.engine.tracking.live import track_live
from world360.engine.tracking.tracker import Tracker

__all__ = ["Tracker", "track_live"]
