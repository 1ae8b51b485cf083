"""Formats that are made straight from the data. Each is in the module that has its name."""
