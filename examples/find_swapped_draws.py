"""Finds a bug in PyTorch's `schedule_overlap_bucketing`: it swaps random draws.

    python -m examples.find_swapped_draws

The pass follows data dependencies alone. Two draws share only the generator, so it may swap them,
and each then gets the other's numbers. Nothing below says what to look for. `plain=True` leaves out
writes in place and coalesced collectives, on which the pass has other faults that are found first.
"""

import torch.distributed as dist
from torch.fx import GraphModule

from examples.models import inductor_overlap, init_group
from schedproof.strategies import fx_graphs
from schedproof.testing.pass_testing import check_pass


def pytorch_overlap(graph: GraphModule) -> None:
    """The pass looks up the groups "0" and "1", which the graphs name."""
    if not dist.is_initialized():
        init_group(0, 2)
        dist.new_group([0, 1])
    inductor_overlap(graph)


def main() -> None:
    try:
        check_pass(
            pytorch_overlap, fx_graphs(plain=True), max_examples=2000, seed=0, engine="graph"
        )
    except AssertionError as failure:
        print(failure)
    else:
        raise SystemExit("no fault found: this version of PyTorch may have fixed it")


if __name__ == "__main__":
    main()
