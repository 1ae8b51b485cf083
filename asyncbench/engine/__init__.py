"""Open and closed loops on one event loop. Knows nothing of HTTP or AWS."""
