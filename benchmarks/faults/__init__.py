"""The fault campaign: every bolt raises an event, or falls in a gap that people were told of."""
