"""Traces, model lists and saved arguments, as CSV or JSON Lines."""
