"""Reads recorded traffic for a replay: tables of times, and SageMaker's Data Capture."""
