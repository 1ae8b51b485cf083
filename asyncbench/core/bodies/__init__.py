"""The bodies of a plan: one by one, packed into blocks, or as the rows of a trace."""
