"""Every edit that a hint names works, when it is made from the hint's words."""

import random
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedproof import InputError, verify
from schedproof.strategies import pipeline_schedules
from tests.support import damage, following, msccl
from tests.support.pipelines import TRANSPORTS
from tests.support.plan_dicts import random_plan, to_dict, waiting_plan, windowed
from tests.support.plans import plan_of

RANDOMS = st.randoms(use_true_random=True)
FAULTS = st.sampled_from([1, 1, 2, 3])
SIZES = [15, pytest.param(300, marks=pytest.mark.nightly)]


def follow_plan(data, baseline=None):
    before = verify(plan_of(data), baseline, engine="graph")
    for finding in (each for each in before.findings if following.steps(each)):
        after = verify(plan_of(following.in_plan(data, finding)), baseline, engine="graph")
        following.assert_mended(finding, before, after)
    return before


def follow_table(folder, rows, **options):
    def checked(text):
        (path := folder / "s.csv").write_text(text)
        report = verify(path, engine="graph", **options)
        assert path.read_text() == text
        return report

    text = "".join(",".join(row) + "\n" for row in rows)
    try:
        before = checked(text)
    except InputError:  # the damage has taken a stage's last action
        return None
    for finding in (each for each in before.findings if following.steps(each)):
        following.assert_mended(finding, before, checked(following.in_table(text, finding)))
    return before


def follow_algorithm(folder, algorithm):
    before = msccl.check(folder, algorithm)
    for finding in (each for each in before.findings if following.steps(each)):
        edited, was = following.in_algorithm(algorithm, finding)
        after = msccl.check(folder, edited)
        following.assert_mended(finding, before, after, was.get)
        if after:
            assert not msccl.simulate(edited, bool(edited["inplace"]))
    return before


@pytest.mark.parametrize("examples", SIZES)
def test_in_damaged_plans(examples):
    @settings(max_examples=examples)
    @given(RANDOMS, FAULTS, st.booleans())
    def run(rng, faults, compared):
        data = damage.sound_plan(rng)
        baseline = plan_of(deepcopy(data)) if compared else None
        for _ in range(faults):
            damage.damage_plan(rng, data)
        follow_plan(data, baseline)

    run()


@pytest.mark.parametrize("examples", SIZES)
def test_in_plans_with_windows_needs_and_messages(examples):
    @settings(max_examples=examples)
    @given(RANDOMS, st.sampled_from([random_plan, waiting_plan]), st.booleans())
    def run(rng, draw, windows):
        data = windowed(rng, draw(rng)) if windows else draw(rng)
        follow_plan(to_dict(plan_of(data)))

    run()


@pytest.mark.parametrize("examples", SIZES)
def test_in_damaged_pipelines(tmp_path, examples):
    tables = st.booleans().flatmap(lambda x: pipeline_schedules(max_microbatches=4, comms=x))

    @settings(max_examples=examples)
    @given(tables, RANDOMS, FAULTS, st.sampled_from(TRANSPORTS))
    def run(table, rng, faults, p2p):
        for _ in range(faults):
            damage.damage_table(rng, table.rows)
        follow_table(tmp_path, table.rows, p2p=p2p)

    run()


@pytest.mark.parametrize("examples", SIZES)
def test_in_damaged_algorithms(tmp_path, examples):
    @settings(max_examples=examples)
    @given(RANDOMS, FAULTS)
    def run(rng, faults):
        algorithm = damage.sound_algorithm(rng)
        for _ in range(faults):
            damage.damage_algorithm(rng, algorithm)
        follow_algorithm(tmp_path, algorithm)

    run()


def built_in_table(rng, comms):
    from torch.distributed.pipelining import _schedule_visualizer as visualizer

    name = rng.choice(["Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble", "LoopedBFS"])
    rows = visualizer.get_schedule_ops(name, 4, 4, 2, with_comms=comms)
    return [[str(action) for action in row if action] for row in rows]


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("kind", "least"),
    [("plan", 0.9), ("compute_only", 0.9), ("compute_comms", 0.8), ("msccl", 0.85)],
)
def test_most_single_damages_get_an_edit(tmp_path, kind, least):
    """Prints each share, when it is run with `-s`."""
    if kind.startswith("compute"):
        pytest.importorskip("torch")

    def damaged(rng):
        if kind == "plan":
            damage.damage_plan(rng, data := damage.sound_plan(rng))
            return follow_plan(data)
        if kind == "msccl":
            damage.damage_algorithm(rng, algorithm := damage.sound_algorithm(rng))
            return follow_algorithm(tmp_path, algorithm)
        damage.damage_table(rng, rows := built_in_table(rng, kind == "compute_comms"))
        return follow_table(tmp_path, rows)

    rng, helped = random.Random(0), []
    while len(helped) < 100:
        report = damaged(rng)
        if report is not None and report.findings:
            helped.append(any(finding.edits for finding in report.findings))
    print(f"{kind}: {sum(helped)} of {len(helped)}")
    assert sum(helped) >= least * len(helped)
