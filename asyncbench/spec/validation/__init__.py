"""Checks each key of raw data on its own, with pydantic, and words what is wrong."""
