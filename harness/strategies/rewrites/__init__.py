"""Graphs together with rewrites of them, sound or spoiled."""
