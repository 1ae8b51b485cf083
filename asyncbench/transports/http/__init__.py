"""The default transport: HTTP/1.1 connections, their pool, and how they are opened."""
