"""Scoring a generator against true panoramas."""
