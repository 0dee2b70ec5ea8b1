"""Seeding, training and thinning splats."""
