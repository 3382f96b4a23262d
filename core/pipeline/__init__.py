"""Searches for a quick pipeline schedule under a limit on activations; `search.py` is the entry."""
