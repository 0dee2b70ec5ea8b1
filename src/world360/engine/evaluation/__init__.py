"""Scoring a generator against true panoramas."""

FEATURES = "facebook/dinov2-small"
TEXT_MODEL = "openai/clip-vit-base-patch32"
WIDTH = 1024
