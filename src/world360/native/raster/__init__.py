"""The CPU splat rasteriser and its training steps. Its pictures are those of the standard 3DGS renderer."""
