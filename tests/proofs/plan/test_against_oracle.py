"""Both engines against an exhaustive search, and against each other where that cannot reach."""

import json
import random
from collections import Counter
from enum import Enum, StrEnum
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from schedproof import Plan, verify
from schedproof.proofs.checker import orderings, precedence
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.numbers import jit
from schedproof.specs.plan.columns import Mode
from schedproof.strategies.mutation import mutations
from schedproof.strategies.plan import plans
from tests.support.limits import sampled, sampled_examples
from tests.support.oracle import CLAIMS, judge
from tests.support.plan_dicts import (
    layered_plan,
    perturbed,
    random_plan,
    rescheduled,
    to_dict,
)
from tests.support.plans import plan_of

pytestmark = pytest.mark.usefixtures("no_copies")

#: Mutations that leave a permutation, so that the other four claims are decided.
REORDERS = ("drop-wait", "lower-count", "raise-count", "swap", "move")
#: Settings that send a small plan down the paths that large ones take.
PATHS = {
    "small": [],
    "thinned": [(orderings, "THIN_ABOVE", 0)],
    "one-column": [(precedence, "CLOCK_WIDTH", 1)],
    "chains": [(precedence, "CHAINS_ABOVE", 0)],
    "gates": [(orderings, name, 0) for name in ("GATES_ABOVE", "THIN_ABOVE", "PROBE_ABOVE")],
    "compiled": [
        (precedence, "CHAINS_ABOVE", 2),
        (orderings, "GATES_ABOVE", 1),
        (jit, "COMPILE_ABOVE", -1),
        (orderings, "THIN_ABOVE", 0),
        (precedence, "CLOCK_WIDTH", 2),
    ],
}


@pytest.fixture(params=PATHS)
def graph_path(request, monkeypatch):
    for module, name, value in PATHS[request.param]:
        monkeypatch.setattr(module, name, value)
    return request.param


def seeds(count, graph_path):
    """All for the plain path, which the mutation groups use, and a sample for each other one."""
    return sampled(range(count), every=1 if graph_path == "small" else 3)


def verdicts(report):
    return {claim.claim: str(claim.verdict) for claim in report.claims}


def codes(report):
    return {finding.code for finding in report.findings}


def differences(report, expected):
    """Each way in which a report departs from the oracle, as (kind, detail)."""
    for claim in CLAIMS:
        got, right = verdicts(report)[claim], expected.verdicts[claim]
        if got != right:
            kind = {"proved": "false proof", "refuted": "false alarm"}.get(got, "no verdict")
            yield f"{kind} of {claim}", right
    if codes(report) != expected.codes:
        yield "wrong codes", codes(report) ^ expected.codes
    for finding in report.findings:
        pairs = {"race": expected.races, "broken-dependency": expected.broken}.get(finding.code)
        if pairs is not None and (finding.tasks[0], finding.tasks[-1]) not in pairs:
            yield "wrong finding", finding
        if finding.code == "deadlock" and not set(finding.tasks) <= expected.stuck:
            yield "wrong finding", finding


def compared(engine, plan, against=None):
    report = verify(plan_of(plan), against=against and plan_of(against), engine=engine)
    return list(differences(report, judge(plan, against)))


def assert_agrees(engine, plan, against=None):
    assert compared(engine, plan, against) == [], json.dumps([plan, against])


def random_case(seed):
    """A plan with no structure, and a baseline or None."""
    rng = random.Random(seed)
    plan = random_plan(rng)
    if rng.random() < 0.4:
        return perturbed(rng, plan) if rng.random() < 0.2 else plan, None
    # Most random baselines race, and so define no order to keep.
    for _ in range(rng.choice([0, 10, 10])):
        if judge(plan).verdicts["race-free"] != "proved":
            plan = rescheduled(rng, plan)
    pair = [rescheduled(rng, plan), plan]
    if rng.random() < 0.4:
        side = rng.randrange(2)
        pair[side] = perturbed(rng, pair[side])
    return tuple(pair)


@st.composite
def generated_cases(draw):
    """A proved plan or a mutant of it: alone, against that plan, or as that plan's baseline."""
    mutant = plan = draw(plans())
    for kinds in draw(st.lists(st.sampled_from([REORDERS, REORDERS, None]), max_size=3)):
        mutant = draw(mutations(mutant, kinds=kinds))
    mutant, plan = to_dict(mutant), to_dict(plan)
    return draw(st.sampled_from([(mutant, None), (mutant, plan), (plan, mutant)]))


def test_random_cases_reach_every_verdict_and_finding_code():
    judged = [judge(*random_case(seed)) for seed in range(1000)]
    assert len({code for result in judged for code in result.codes}) == 8
    # `permutation` is never unknown.
    assert len({pair for result in judged for pair in result.verdicts.items()}) == 14


def test_graph_agrees_on_random_plans(graph_path):
    for seed in seeds(700, graph_path):
        assert_agrees("graph", *random_case(seed))


def nested_case(seed):
    """Ranges of one buffer that nest and slide, with a full wait for most of the conflicts that
    no other implies. The baseline, if any, runs the same tasks in one queue."""
    rng = random.Random(seed)
    tasks, queues, follows = [], {}, []
    for id in range(rng.randint(3, 8)):
        mode = rng.choice(["reads", "reads", "writes", "accumulates"])
        start = rng.choice([0, rng.randrange(8)])
        stop = rng.choice([start + 1, rng.randint(start + 1, 8), 8])
        task = {"id": id, mode: [["x", start, stop]], "signals": [f"e{id}"], "waits": {}}
        known = set()
        for other in reversed(tasks):
            (how,) = other.keys() & {"reads", "writes", "accumulates"}
            _, low, high = other[how][0]
            conflict = max(start, low) < min(stop, high) and (how != mode or how == "writes")
            if conflict and other["id"] not in known and rng.random() < 0.9:
                task["waits"][f"e{other['id']}"] = 1
                known |= follows[other["id"]]
        tasks.append(task)
        follows.append(known | {id})
        queues.setdefault(f"q{rng.randrange(5)}", []).append(id)
    baseline = {"tasks": tasks, "queues": {"q": list(range(len(tasks)))}}
    return {"tasks": tasks, "queues": queues}, rng.choice([None, baseline])


def test_nested_cases_are_both_proved_and_refuted():
    tally = Counter(judge(*nested_case(seed)).verdicts["race-free"] for seed in range(100))
    assert min(tally["proved"], tally["refuted"]) > 10


def test_graph_agrees_on_nested_ranges(graph_path):
    for seed in range(100):
        assert_agrees("graph", *nested_case(seed))


def test_z3_agrees_on_random_plans():
    for seed in sampled(range(200), every=2):
        assert_agrees("z3", *random_case(seed))


@settings(suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture])
@given(case=generated_cases())
def test_graph_agrees_on_generated_and_mutated_plans(graph_path, case):
    assert_agrees("graph", *case)


@sampled_examples(every=3)
@given(generated_cases())
def test_z3_agrees_on_generated_and_mutated_plans(case):
    assert_agrees("z3", *case)


def channel_case(seed):
    """Two schedules of the same posts, each of which lists the queues that post, or a few more."""
    rng = random.Random(seed)
    tasks = [{"id": id, "posts": {"c": rng.choice("mmmn")}} for id in range(rng.randint(1, 4))]

    def schedule():
        queues = {name: [] for name in rng.sample("pqr", rng.randint(2, 3))}
        for task in tasks:
            rng.choice(list(queues.values())).append(task["id"])
        members = [name for name, row in queues.items() if row or rng.random() < 0.3]
        return {"tasks": tasks, "queues": queues, "channels": {"c": members}}

    return schedule(), schedule()


@pytest.mark.parametrize("engine", ["graph", "z3"])
def test_messages_is_about_the_subjects_own_channels(engine):
    for seed in range(40):
        assert_agrees(engine, *channel_case(seed))


def from_arrays(plan):
    """The same plan from its own columns, with the rows backwards."""
    tables = {name: getattr(plan, name) for name in ("waits", "signals", "needs", "posts")}
    for mode in Mode:
        tables[mode.field] = [column[plan.accesses.mode == mode] for column in plan.accesses[:4]]
    return Plan.from_arrays(
        len(plan),
        {name: plan.slots.row(queue) for queue, name in enumerate(plan.queue_names)},
        channels=plan.channels,
        **{name: tuple(column[::-1] for column in table) for name, table in tables.items()},
    )


def test_files_reordered_copies_and_arrays_agree(tmp_path):
    for seed in range(150):
        plan, _ = random_case(seed)
        expected, subject = judge(plan), plan_of(plan)
        path = tmp_path / "plan.json"
        path.write_text(json.dumps({"format": "schedproof-plan", "version": 1, **plan}))
        emptied = subject.with_queues({queue: [] for queue in plan["queues"]})
        for copy in (path, emptied.with_queues(plan["queues"])):
            assert list(differences(verify(copy, engine="graph"), expected)) == [], seed
        report = verify(from_arrays(subject), engine="graph")
        assert (verdicts(report), codes(report)) == (expected.verdicts, expected.codes), seed


@pytest.mark.parametrize("base", [StrEnum, partial(Enum, type=str)], ids=["StrEnum", "str-Enum"])
def test_a_name_of_a_subclass_of_str_is_that_string(base):
    name = base("Name", {"weights": "w00", "ready": "e"})
    queues = {"p": ["a"], "q": ["b"]}
    a = {"id": "a", "writes": [name.weights], "signals": [name.ready]}
    b = {"id": "b", "reads": [name.weights]}
    assert codes(verify(Plan.from_tasks([a, b], queues))) == {"race"}
    assert verify(Plan.from_tasks([a, {**b, "waits": {name.ready: 1}}], queues))


def assert_agrees_on_a_serial_order(engine, seed):
    plan, against = random_case(seed)
    subject = plan_of(plan)
    serial = np.random.default_rng(seed).permutation(len(subject))
    baseline = against and plan_of(against)
    report = check_plan(subject, against=baseline, serial=serial, settings=Settings(engine=engine))
    expected = judge(plan, against, serial=[subject.ids[task] for task in serial])
    assert list(differences(report, expected)) == [], json.dumps([plan, against, serial.tolist()])


def test_graph_agrees_on_a_serial_order(graph_path):
    for seed in seeds(300, graph_path):
        assert_agrees_on_a_serial_order("graph", seed)


def test_z3_agrees_on_a_serial_order():
    for seed in sampled(range(100), every=2):
        assert_agrees_on_a_serial_order("z3", seed)


def assert_engines_agree(seed, size):
    rng = random.Random(seed)
    baseline = layered_plan(rng, size)
    subject = json.loads(json.dumps(baseline))
    waiting = [task["waits"] for task in subject["tasks"] if task["waits"]]
    for waits in rng.sample(waiting, seed % 3):
        event = rng.choice(list(waits))
        waits[event] = max(0, waits[event] + rng.choice([-1, -1, -1, -2, 1]))
    against = plan_of(baseline) if seed % 2 else None
    graph, z3 = (verify(plan_of(subject), against=against, engine=e) for e in ("graph", "z3"))
    assert (verdicts(graph), codes(graph)) == (verdicts(z3), codes(z3)), seed
    return str(graph.verdict)


def test_the_engines_agree_on_mid_sized_plans():
    sizes = [50, 60, 70, 80, 90, 100, 120, 150, 300]
    seen = {assert_engines_agree(seed, size) for seed, size in enumerate(sizes)}
    assert seen == {"proved", "refuted"}


@pytest.mark.nightly
def test_the_engines_agree_on_many_mid_sized_plans(graph_path):
    for seed in range(60):
        assert_engines_agree(seed, 50 + 4 * seed)


@pytest.mark.nightly
def test_no_false_proof_and_no_false_alarm_in_100_000_plans(record_property):
    tally, examples = Counter(), {}

    def count(case):
        tally["plans"] += 1
        for engine in ("graph", "z3") if tally["plans"] % 50 == 0 else ("graph",):
            for kind in {kind for kind, _ in compared(engine, *case)}:
                tally[f"{engine}: {kind}"] += 1
                examples.setdefault(f"{engine}: {kind}", json.dumps(case))

    settings(max_examples=10_000)(given(generated_cases())(count))()
    for seed in range(100_000 - tally["plans"]):
        count(random_case(seed))
    record_property("exhaustive search, with false proofs and false alarms if any", dict(tally))
    assert tally == {"plans": 100_000}, examples
