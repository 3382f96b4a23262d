"""Proves a lowered kernel for every size that passes its launch checks."""
