"""Whatever watches a run: the `Output` class, and the built-in outputs."""
