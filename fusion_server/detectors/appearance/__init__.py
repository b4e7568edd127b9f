"""The appearance detector: things that do not belong, people who are down, and left bags."""
