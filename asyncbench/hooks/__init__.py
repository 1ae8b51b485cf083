"""A program's own code: how it is found and loaded, and the objects that it is given."""
