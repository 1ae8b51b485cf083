"""Looks after saved results: who may write to a folder, and whether what it holds is sound."""
