"""The spec: its tables, and how it is read, checked and overridden."""
