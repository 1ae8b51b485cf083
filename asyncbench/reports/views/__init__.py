"""Views, which turn a result, an experiment, a comparison or a plan into a Document."""
