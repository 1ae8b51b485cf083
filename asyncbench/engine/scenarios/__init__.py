"""Runs scenarios: coroutines whose calls depend on each other."""
