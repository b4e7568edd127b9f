"""One frame to one descriptor, with no clock, socket or thread."""
