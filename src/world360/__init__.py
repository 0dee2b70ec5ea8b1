"""Turn a video, photo or prompt into a 360° video and a 3D world, and stream both."""

__version__ = "0.1.0"
