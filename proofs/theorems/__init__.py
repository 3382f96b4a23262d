"""Theorems for all sizes, about the index functions that the passes run."""
