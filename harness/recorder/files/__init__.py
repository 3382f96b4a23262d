"""Keeps a recorded script from changing the files that were there, or leaving new ones."""
