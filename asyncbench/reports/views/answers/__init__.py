"""The answers that reports open with: what was tested, what held, what did not, and what next."""
