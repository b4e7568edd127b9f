"""The requests that a running server answers, and the channel that carries them."""
