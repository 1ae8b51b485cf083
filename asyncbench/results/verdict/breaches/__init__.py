"""The stretches of a run in which too few requests were good."""
