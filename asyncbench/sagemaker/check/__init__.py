"""`check --aws`: what would go wrong in a run, found by read calls alone."""
