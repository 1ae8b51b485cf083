"""Says whether one set of runs is worse than another."""
