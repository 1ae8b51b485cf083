"""Finds the region, the address and the credentials for calls to AWS."""
