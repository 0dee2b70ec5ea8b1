"""Frames, poses and splats over ZeroMQ, and on to the browser."""

import lazy_loader

# The public names are listed in __init__.pyi, and each loads when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
