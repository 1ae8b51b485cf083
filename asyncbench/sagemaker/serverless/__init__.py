"""Finds a serverless memory size and concurrency for a model."""
