"""Judges a run: its rules, `stop_if`, the status and the warnings."""
