"""Reads what a language model generated, in the formats of the common servers."""
