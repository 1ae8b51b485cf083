"""Files for other tools, written straight from a result."""
