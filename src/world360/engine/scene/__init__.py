"""From viewpoints to the 3D files of a world, and from a finished world to exports."""
