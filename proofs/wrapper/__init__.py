"""The claims about Inductor's wrappers."""
