"""Extractors, which turn frames into feature tables. Each has a folder."""
