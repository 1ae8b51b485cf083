"""A fast, truthful load engine for Amazon SageMaker endpoints."""
