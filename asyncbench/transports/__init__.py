"""One attempt at one request. Knows nothing of schedules."""
