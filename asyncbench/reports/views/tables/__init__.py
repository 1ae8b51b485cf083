"""Tables by subject. A function that returns a list gives an empty one if it has nothing to say."""
