"""How many requests the simulator serves at once, how that grows, and its metrics page."""
