"""What the parallel strategies that are written into a model's source mean."""
