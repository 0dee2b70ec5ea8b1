"""Generators fill the holes in a window of panoramas."""
