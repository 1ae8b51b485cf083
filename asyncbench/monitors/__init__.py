"""What reads the server during a run: its Prometheus metrics, and how it scales."""
