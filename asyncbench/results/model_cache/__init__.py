"""Estimates the endpoint's model cache from the times and reuse distances of a run's calls."""
