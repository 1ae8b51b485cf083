"""Transports, each of which makes one attempt at one request. They know nothing of schedules."""
