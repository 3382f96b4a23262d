"""The claims about Mirage's task graphs."""
