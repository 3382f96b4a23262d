"""The claims about an inline parallel strategy."""
