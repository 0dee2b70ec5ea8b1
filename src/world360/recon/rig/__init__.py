"""The path of a 360° camera, which is adjusted as a rig of six pinholes."""
