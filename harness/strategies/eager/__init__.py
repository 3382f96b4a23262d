"""Draws eager `torch.distributed` programs, as source text. Drawing them needs no torch."""
