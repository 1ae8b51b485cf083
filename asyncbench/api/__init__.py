"""The public calls. The command line goes through them too."""
