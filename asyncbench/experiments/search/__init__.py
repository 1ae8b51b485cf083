"""Finds the highest, or lowest, value of a key at which a spec meets its SLO."""
