"""Runs a command inside AWS, as a SageMaker Processing job."""
