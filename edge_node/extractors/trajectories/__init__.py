"""Trajectories, their causality features, and what lingers."""
