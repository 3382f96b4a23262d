"""Fused kernels: tensors and their axes, and the loop IR that a schedule lowers to."""
