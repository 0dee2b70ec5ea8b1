"""Arrays to geometry: tracks, poses, gravity, depth, splats and meshes."""
