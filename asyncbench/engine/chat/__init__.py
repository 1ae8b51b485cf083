"""The parts of the engine that only a run with [request.chat] has."""
