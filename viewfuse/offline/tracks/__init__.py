"""Files of tracks as input to the behaviour detector."""
