"""Frames, poses and splats over ZeroMQ."""
