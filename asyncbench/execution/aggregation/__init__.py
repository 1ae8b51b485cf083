"""Turns the workers' snapshots into the result, beside the load."""
