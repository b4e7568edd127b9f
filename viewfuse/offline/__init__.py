"""Takes, the descriptor cache, `train` and `scan`."""
