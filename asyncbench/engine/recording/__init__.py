"""Records what a worker measures."""
