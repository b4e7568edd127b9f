"""A site on a Swarm of several Docker engines, which loses its machines one at a time."""
