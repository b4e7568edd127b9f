"""The messages, keys and sockets between edges and servers."""
