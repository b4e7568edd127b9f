"""The dataclasses that the parts of the server share."""
