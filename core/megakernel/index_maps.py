"""The queue reorders as index functions: which old entry each slot receives.

The passes run these on int64 arrays, and the theorems run the same code on symbolic integers.
"""

from schedproof.specs.integers import Ints, where


def ratr_source(
    slot: Ints, count: Ints | int, ep: Ints | int, local_experts: Ints | int, rank: Ints | int
) -> Ints:
    """The old offset whose entry goes to offset `slot` in a segment of `count` transfer tasks.

    The order (peer, expert, tile) becomes (expert, tile, peer), with the peers counted from `rank`.
    Slots past the last whole tile keep their entry. With E = ep * local_experts, this is a
    permutation exactly when ep = 1, count < E, or count % E < ep.
    """
    tiles = count // (ep * local_experts)
    peer = (rank + slot % ep) % ep
    source: Ints = peer * (count // ep) + slot // ep
    return where(slot < tiles * local_experts * ep, source, slot)


def interleave_source(slot: Ints, act_grad_count: Ints | int, cores: Ints | int) -> Ints:
    """The old offset whose entry goes to `slot`, for the slots below 2 * local_experts * cores.

    Each expert's w2_grad group comes first, then its act_grad group. This is a permutation exactly
    when act_grad_count = local_experts * cores.
    """
    group = slot // cores
    act_grad: Ints = group // 2 * cores + slot % cores
    return where(group % 2 == 0, act_grad + act_grad_count, act_grad)
