"""Stands in front of a real model container, as SageMaker's runtime does."""
