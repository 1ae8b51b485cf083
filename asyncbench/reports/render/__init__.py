"""Renderers, whose `draw` turns any Document into one kind of output."""
