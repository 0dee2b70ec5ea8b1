"""Everything that touches pycolmap, which runs only in a worker process."""
