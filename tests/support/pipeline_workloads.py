"""Shapes and costs to plan pipelines for, and the rows that torch itself builds for a shape."""

from collections import Counter
from random import Random
from types import SimpleNamespace

from schedproof.specs.pipeline.costs import PipelineCosts

PROFILES = ("even", "skew", "slow", "loss", "embed", "rand")
TORCH_SCHEDULES = {
    "loop": ("GPipe", "1F1B", "LoopedBFS", "Interleaved1F1B", "InterleavedZeroBubble"),
    "v": ("ZBVZeroBubble", "DualPipeV"),
}


def profile(name, stages):
    """Made-up costs. All but `even` vary `skew`: slow links, heavy ends, or stages drawn by lot."""
    if name == "even":
        return PipelineCosts([(100, 100, 100)] * stages)
    costs = [(100, 120, 80)] * stages
    if name == "loss":
        costs[-1] = (160, 180, 140)
    if name == "embed":
        costs[0], costs[-1] = (130, 0, 260), (130, 150, 110)
    if name == "rand":
        random = Random(stages)
        scales = [0.75 + random.random() / 2 for _ in costs]
        costs = [[round(cost * scale) for cost in costs[0]] for scale in scales]
    return PipelineCosts(costs, transfer=50 if name == "slow" else 10)


def drawn(seed, *, most_ranks, most_stages, most_microbatches):
    """Costs, and the other arguments of a search. Zeros, fractions and uneven ranks all occur."""
    random = Random(seed)
    ranks, placement = random.randint(1, most_ranks), random.choice(["loop", "v"])
    stages = random.randrange(ranks, most_stages + 1, ranks if placement == "v" else 1)
    microbatches, depth = random.randint(1, most_microbatches), -(-stages // ranks)
    amounts = random.choice([[0, 1], [0, 1, 2, 9], [4, 5, 6], [0.1, 0.25, 0.7]])
    costs = [random.choices(amounts, k=3) for _ in range(stages)]
    memory = random.choice([None, depth, depth + 1, random.randint(depth, depth * microbatches)])
    shape = {"ranks": ranks, "microbatches": microbatches, "placement": placement, "memory": memory}
    return PipelineCosts(costs, transfer=random.choice([0, *amounts])), shape


def torch_schedules(ranks, depth, placement, microbatches):
    """The rows of each schedule that torch agrees to build, by name."""
    from torch.distributed.pipelining.schedules import PipelineScheduleSingle, get_schedule_class

    found = {}
    for name in TORCH_SCHEDULES[placement]:
        kind = get_schedule_class(name)
        stages = [_stage(ranks, depth) for _ in range(depth)]
        is_single = issubclass(kind, PipelineScheduleSingle)
        if is_single and depth > 1:
            continue
        try:
            order = kind(stages[0] if is_single else stages, microbatches).pipeline_order
        except ValueError:
            continue
        rows = [_cells(order[rank]) for rank in range(ranks)]
        # torch runs 1F1B from a loop, and the table that it shows misnumbers the last rank.
        found[name] = [_renumbered(row) for row in rows] if name == "1F1B" else rows
    return found


def _stage(ranks, depth):
    return SimpleNamespace(group_rank=0, group_size=ranks, num_stages=ranks * depth, submod=None)


def _cells(row):
    actions = (part for action in row if action for part in action.sub_actions or [action])
    return [str(action) for action in actions if action.computation_type.value in tuple("FBIW")]


def _renumbered(row):
    seen, cells = Counter(), []
    for stream in (cell.rstrip("0123456789") for cell in row):
        cells.append(f"{stream}{seen[stream]}")
        seen[stream] += 1
    return cells
