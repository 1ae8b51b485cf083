"""The figures of streams that one record for each request cannot hold."""
