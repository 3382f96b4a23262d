"""torch is the judge: a plan loads, and trains on gloo like the unsplit model."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import Phase, given, settings
from torch.nn.functional import mse_loss

from examples import plan_pipeline as example
from schedproof import PipelineCosts, plan_pipeline, verify
from tests.support.gloo_pool import GlooPool, subgroup
from tests.support.limits import PATIENCE
from tests.support.pipeline_plans import job_of, requests
from tests.support.pipeline_runs import WORLD, outcome, outcome_of
from tests.support.shared import ROOT


@pytest.fixture(scope="module")
def pool():
    with GlooPool(WORLD) as pool:
        yield pool


def asking(ranks, stages, microbatches, placement, memory):
    rows = [(130, 0, 260), *[(100, 120, 80)] * (stages - 2), (130, 150, 110)]
    sizes = {"ranks": ranks, "stages": stages, "microbatches": microbatches}
    costs = PipelineCosts(rows, transfer=10)
    return {**sizes, "placement": placement, "memory": memory, "costs": costs}


@pytest.mark.parametrize(
    ("shape", "fsdp"),
    [
        ((4, 4, 6, "loop", 3), ()),
        ((4, 8, 5, "loop", 6), ()),
        ((3, 5, 2, "loop", 2), ()),
        ((4, 8, 5, "v", 5), ()),
        ((2, 4, 3, "v", None), (0, 1, 2, 3)),
    ],
)
def test_a_plan_trains(pool, tmp_path, shape, fsdp):
    asked = asking(*shape)
    options = {"fsdp": frozenset(fsdp), "replicas": 2 if fsdp else 1}
    assert outcome(pool, job_of(plan_pipeline(**asked), asked, tmp_path, **options)) == "trains"


@pytest.mark.nightly
@settings(max_examples=100, phases=[Phase.generate])
@given(asked=requests(ranks=WORLD, most_forwards=32))
def test_drawn_plans_train(pool, tmp_path_factory, asked):
    job = job_of(plan_pipeline(**asked), asked, tmp_path_factory.mktemp("plan"))
    assert outcome(pool, job) == "trains"


def as_the_manual_says(stages, job):
    page = (ROOT / "docs/guides/plan-a-pipeline.md").read_text()
    [code] = [code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "load_plan" in code]
    exec(code, names := {})
    return names["load_plan"](job.path, stages, job.microbatches, mse_loss)


@pytest.mark.nightly
@pytest.mark.parametrize(("ddp", "expected"), [((), "trains"), ((0, 1), "unfit-stages")])
def test_the_manuals_loader_trains_and_catches_ddp(pool, tmp_path, ddp, expected):
    asked = asking(2, 2, 3, "loop", 2)
    job = job_of(plan_pipeline(**asked), asked, tmp_path, ddp=frozenset(ddp), replicas=2)
    assert expected in outcome_of(pool, as_the_manual_says, job, {0: 0, 1: 1})


def test_a_plan_of_whole_backwards_trains_under_ddp(pool, tmp_path):
    costs = PipelineCosts([(130, 260, 0), *[(100, 200, 0)] * 3], transfer=10)
    asked = asking(2, 4, 3, "loop", 3) | {"costs": costs}
    planned = plan_pipeline(**asked)
    assert planned.standard is None  # so the rows are the search's own
    job = job_of(planned, asked, tmp_path, ddp=frozenset(range(4)), replicas=2)
    assert outcome(pool, job) == "trains"


def llama_error(rank, path, stages_of):
    group = subgroup(range(example.RANKS))
    return example.gradient_error(path, stages_of[rank], group) if rank < example.RANKS else 0


def test_the_example_measures_plans_and_trains_a_llama(pool, tmp_path):
    planned = example.plan(tmp_path)
    stages = json.loads((tmp_path / "costs.json").read_text())["stages"]
    assert len(stages) == example.STAGES and stages[0][1] == 0
    assert all(forward > 0 and weights > 0 for forward, _, weights in stages)
    assert verify(tmp_path / "plan.csv", engine="graph", memory=example.MEMORY)
    errors = pool.run(llama_error, tmp_path / "plan.csv", planned.stages_of)
    assert all(error < 1e-5 for error in errors)


@pytest.mark.nightly
def test_the_example_runs_as_a_program(tmp_path):
    command = [sys.executable, "-m", "examples.plan_pipeline", tmp_path / "out"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("gradient error") == example.RANKS
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"costs.json", "plan.csv"}
