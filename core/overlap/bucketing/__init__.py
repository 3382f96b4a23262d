"""Lets several collectives share one launch, and so one latency."""
