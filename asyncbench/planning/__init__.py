"""Turns a spec into a plan: variables expanded, files read and the seed drawn."""
