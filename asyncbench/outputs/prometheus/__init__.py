"""Serves a run's figures to Prometheus."""
