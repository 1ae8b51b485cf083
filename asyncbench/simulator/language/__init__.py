"""A simulated language model, whose times depend on its prompts and on its load."""
