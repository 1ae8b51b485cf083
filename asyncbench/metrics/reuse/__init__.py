"""Reuse distances: how many other models were called since a model's last call."""
