"""The metrics port: `/metrics`, `/healthz` and `/status`."""
