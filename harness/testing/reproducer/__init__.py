"""Writes the small program that reproduces a failure of a pass."""
