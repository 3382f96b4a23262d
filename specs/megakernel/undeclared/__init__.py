"""Kernels whose accesses we have not declared, read from their events and queues alone."""
