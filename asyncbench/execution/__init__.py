"""Coordinates workers: on this loop, in child processes or on Ray."""
