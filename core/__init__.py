"""Passes and planners. They never check themselves: the harness runs the checker."""
