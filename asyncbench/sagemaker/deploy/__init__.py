"""Creates endpoints for `[deploy]`, and deletes them again."""
