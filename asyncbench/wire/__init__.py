"""Bytes in, bytes out: signing, requests, replies and streams. No I/O."""
