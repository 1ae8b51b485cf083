"""The warnings of a verdict, and its reasons that come from no rule."""
