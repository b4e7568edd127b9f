"""The behaviour paper's experiments on tracks."""
