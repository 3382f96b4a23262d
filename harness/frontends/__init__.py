"""Ways to get a schedule out of a user's own code."""
