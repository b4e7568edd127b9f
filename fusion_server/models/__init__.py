"""Model files, their versions, and matching them to recipes."""
