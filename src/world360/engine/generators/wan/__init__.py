"""Outpainting with Wan2.1-VACE."""

from world360.engine.generators.wan.generator import WanGenerator

__all__ = ["WanGenerator"]
