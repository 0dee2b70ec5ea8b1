"""SphereDiff: any perspective model, untuned, on a spherical lattice."""

from world360.engine.generators.sphere.generator import SphereGenerator

__all__ = ["SphereGenerator"]
