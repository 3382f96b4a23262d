"""`plan pipeline`: its time beside `verify`'s, and its gap to the optimum of small pipelines."""

import json
import random
import sys
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.table import Grid, Row, measure
from schedproof import PipelineCosts, plan_pipeline
from tests.support.pipeline_optimum import optimum, rank_of_stages

SKEW = (100, 120, 80)
#: Ranks, stages, placement and microbatches.
SMALL = [
    (2, 2, "loop", 6),
    (3, 3, "loop", 4),
    (4, 4, "loop", 4),
    (2, 4, "loop", 4),
    (2, 4, "v", 4),
]


def run():
    header = ["ranks x stages each, microbatches", "cases", "optimal", "mean gap", "largest gap"]
    yield Grid([*header, "bound below the optimum, at most"], [gaps(*shape) for shape in SMALL])
    for placement, profile, memory in (("v", "skew", 32), ("loop", "slow", 47), ("v", "rand", 24)):
        yield speed(placement, profile, memory)


def profiles(stages):
    draw = random.Random(stages)
    skew = [SKEW] * stages
    drawn = [[round(cost * draw.uniform(0.75, 1.25)) for cost in SKEW] for _ in skew]
    return {
        "even": PipelineCosts([(100, 100, 100)] * stages),
        "skew": PipelineCosts(skew, transfer=10),
        "slow": PipelineCosts(skew, transfer=50),
        "loss": PipelineCosts([*skew[1:], (160, 180, 140)], transfer=10),
        "embed": PipelineCosts([(130, 0, 260), *skew[2:], (130, 150, 110)], transfer=10),
        "rand": PipelineCosts(drawn, transfer=10),
    }


def gaps(ranks, stages, placement, microbatches):
    """Over each profile, and each limit from the least to one that holds nothing back."""
    rank_of, each = rank_of_stages(ranks, stages, placement), stages // ranks
    shape = {"ranks": ranks, "stages": stages, "microbatches": microbatches}
    over, under = [], []
    for costs in profiles(stages).values():
        for memory in range(each, each * microbatches + 1):
            planned = plan_pipeline(**shape, placement=placement, costs=costs, memory=memory)
            best = optimum(rank_of, microbatches, costs.stages, costs.transfer, memory)
            if not planned.lower_bound <= best <= planned.makespan:
                raise AssertionError(f"the optimum is {best}, for {costs}:\n{planned}")
            over.append(planned.makespan / best - 1)
            under.append(1 - planned.lower_bound / best)
    name = f"{ranks}x{each}{f' {placement}' if each > 1 else ''}, {microbatches}"
    shares = (f"{share:.2%}" for share in (mean(over), max(over), max(under)))
    return [name, str(len(over)), str(over.count(0)), *shares]


def speed(placement, profile, memory):
    costs = profiles(32)[profile]
    with tempfile.TemporaryDirectory() as folder:
        priced, plan = Path(folder, "costs.json"), Path(folder, "plan.csv")
        priced.write_text(json.dumps({"stages": costs.stages, "transfer": costs.transfer}))
        shape = f"--ranks 16 --stages 32 --microbatches 64 --placement {placement}".split()
        flags = [*shape, "--memory", memory, "--costs", priced, "-o", plan]
        ours, peer = (
            measure(sys.executable, "-m", "schedproof", *command, repeats=2).cpu_seconds
            for command in (["plan", "pipeline", *flags], ["verify", plan])
        )
    what = f"16x2 {placement}, 64, `{profile}`, limit {memory}"
    measured = f"{ours / peer:.1f}x `verify` ({ours:.1f} s and {peer:.1f} s)"
    return Row(what, measured, "10x", ours <= 10 * peer)
