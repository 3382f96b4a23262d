"""Generators that a script does not seed: unlike on each rank, and alike in each recording."""

import random

import numpy as np
import torch

#: Far from the small seeds that scripts choose, so an unseeded rank never matches a seeded one.
_BASE = 0x9E3779B9


def seed_generators(rank: int) -> None:
    torch.manual_seed(_BASE + rank)
    np.random.seed(_BASE + rank)
    seed_random(rank)


def seed_random(rank: int) -> None:
    """This one alone is seeded anew in a forked child."""
    random.seed(_BASE + rank)
