"""Readers for the reply bodies that must be inspected: errors, streams, usage and `expect`."""
