"""One function for each command. Each imports what is heavy inside itself, so --help is quick."""
