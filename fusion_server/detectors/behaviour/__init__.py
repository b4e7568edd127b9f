"""The behaviour detector: bags of words, scored by sparse reconstruction."""
