"""The claims about pipeline schedules."""
