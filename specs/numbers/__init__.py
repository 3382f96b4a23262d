"""What counts as a number, for callers and for index functions."""
