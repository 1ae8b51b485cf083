"""Writes the prompts of [request.chat], to lengths that are learnt from the server. No I/O."""
