"""Each view turns a result into a Document."""
