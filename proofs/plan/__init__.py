"""The five claims about a `Plan`, as a report."""
