"""Each renderer draws a Document."""
