"""The [[request]] table, and the tables inside it."""
