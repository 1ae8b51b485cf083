"""Validated input, and the plan made from it."""
