"""The claims about MSCCL algorithms."""
