"""Checks what the keys of a spec mean for one another, before any file is read."""
