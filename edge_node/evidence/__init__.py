"""Pictures and clips, made when the server requests them."""
