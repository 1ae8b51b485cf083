"""Sweep, search and compare: loops around a runner that they are handed."""
