"""Descriptors, recipes and the shapes of the features that both ends check."""
