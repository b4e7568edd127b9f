"""Detecting dark, frozen, covered and moved cameras."""
