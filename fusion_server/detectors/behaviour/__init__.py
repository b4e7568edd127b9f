"""The behaviour detector: bags of words, judged by sparse reconstruction."""
