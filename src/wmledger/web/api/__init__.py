"""The JSON API under /v1, with health and metrics beside it."""
