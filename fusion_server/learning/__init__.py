"""Learning mode: recording each scene's descriptors, and training models from them."""
