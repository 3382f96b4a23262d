"""Each kind of schedule and of difference gets its own words, and every report shows them."""

import json
from itertools import combinations

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from schedproof import verify
from schedproof.specs.blame import Reordered
from schedproof.specs.megakernel.config import NONE
from tests.support import megakernel, mirage, msccl, pipelines
from tests.support.cli import run
from tests.support.plans import plan, saved

ONE_F_ONE_B = [
    "0F0,0F1,0F2,0F3,0B0,0F4,0B1,0F5,0B2,0F6,0B3,0F7,0B4,0B5,0B6,0B7",
    "1F0,1F1,1F2,1B0,1F3,1B1,1F4,1B2,1F5,1B3,1F6,1B4,1F7,1B5,1B6,1B7",
    "2F0,2F1,2B0,2F2,2B1,2F3,2B2,2F4,2B3,2F5,2B4,2F6,2B5,2F7,2B6,2B7",
    "3F0,3B0,3F1,3B1,3F2,3B2,3F3,3B3,3F4,3B4,3F5,3B5,3F6,3B6,3F7,3B7",
]
BASELINE = " / ".join(ONE_F_ONE_B)
EDITED = BASELINE.replace("1F5,1B3,1F6,1B4,1F7,1B5", "1B3,1B4,1B5,1F5,1F6,1F7")
BLAMED = "in the baseline, 1F5 stood before 1B4 and 1F6 stood before 1B5; undoing both removes"


def clauses(report):
    """What the first finding says that the baseline had."""
    text = report.findings[0].blame.text
    assert text.endswith(" removes this finding")
    return text.removeprefix("in the baseline, ").rpartition("; undoing")[0]


def test_the_deadlock_of_the_docs_is_blamed_on_two_of_its_three_moves():
    (finding,) = pipelines.check(EDITED, BASELINE).findings
    assert finding.blame.differences == (
        Reordered("1F5", "1B4", before=True),
        Reordered("1F6", "1B5", before=True),
    )
    assert finding.blame.tasks == ("1F5", "1B4", "1F6", "1B5")
    for middle, codes in {
        "1B3,1F5,1B4,1F6,1B5,1F7": "",
        "1B3,1F5,1B4,1B5,1F6,1F7": "deadlock",
        "1B3,1B4,1F6,1B5,1F5,1F7": "deadlock",
        "1B3,1B4,1F5,1F6,1B5,1F7": "deadlock",
    }.items():
        assert pipelines.codes(EDITED.replace("1B3,1B4,1B5,1F5,1F6,1F7", middle)) == codes


def hangs(rows):
    """Runs the rows, each action once its inputs are there. A need within a rank is left out."""
    done, rest = set(), [list(row) for row in rows]
    for _ in range(sum(map(len, rows))):
        for row in filter(None, rest):
            stage, kind, microbatch = row[0]
            source = int(stage) + (1 if kind == "B" else -1)
            if not 0 <= source < len(rows) or f"{source}{kind}{microbatch}" in done:
                done.add(row.pop(0))
    return any(rest)


def put_back(rows, baseline, part):
    rows = [[cell for cell in row if cell not in {move.task for move in part}] for row in rows]
    for move in sorted(part, key=lambda move: baseline.index(move.task)):
        row = rows[int(move.task[0])]
        at = row.index(move.other) + (not move.before)
        while not move.before and at < len(row) and row[at] in {each.task for each in part}:
            at += 1
        row.insert(at, move.task)
    return rows


@settings(max_examples=settings().max_examples // 20)
@given(st.randoms(use_true_random=True))
def test_a_pipelines_deadlock_goes_with_its_part_and_with_no_smaller_one(rng):
    rows, harmless = [row.split(",") for row in ONE_F_ONE_B], 0
    for _ in range(200):
        tried = [list(row) for row in rows]
        row, at = rng.choice(tried), rng.randrange(16)
        row.insert(max(0, at + rng.randint(-4, 4)), row.pop(at))
        if not hangs(tried):
            rows, harmless = tried, harmless + 1
        elif harmless >= 6:
            break
    assume(hangs(tried))
    part = pipelines.check(" / ".join(map(",".join, tried)), BASELINE).findings[0].blame.differences
    assert not hangs(put_back(tried, BASELINE, part))
    for smaller in (s for size in range(len(part)) for s in combinations(part, size)):
        assert hangs(put_back(tried, BASELINE, smaller))


@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
def test_every_report_has_the_sentence(tmp_path, form):
    baseline = pipelines.saved(tmp_path, BASELINE).rename(tmp_path / "old.csv")
    done = run(
        "verify",
        pipelines.saved(tmp_path, EDITED),
        "--against",
        baseline,
        "--format",
        form,
        "--engine",
        "graph",
    )
    assert done.returncode == 1
    assert BLAMED in done.stdout
    if form == "json":
        assert "blame" not in json.loads(done.stdout)["results"][0]["findings"][0]


@pytest.mark.parametrize(
    ("subject", "baseline", "expected"),
    [
        (
            "0F0,0F1,0W0,0I0,0I1,0W1",
            "0F0,0B0,0F1,0B1",
            "0I0 and 0W0 were one 0B0",
        ),
        (
            "0F0,0I0,0W0,0F1,0I1,0W1 / 1F0,1F1,1I0,1W0,1I1,1W1",
            "0F0,0F1,0B0,0B1 / 1F0,1F1,1B0,1B1",
            "0F1 stood before 0I0",
        ),
        (
            "1F0,0F0,1B0,0B0 / 2F0,2B0",
            "0F0,0B0 / 1F0,2F0,2B0,1B0",
            "stage 1 was on rank 1",
        ),
        (
            pipelines.CROSSED,
            f"{pipelines.SENDER} / {pipelines.RECEIVER}",
            "1RECV_F0 stood before 1RECV_F1",
        ),
        (
            "0F0,(0B0;0F1)OVERLAP_F_B,0B1 / 1F0,1F1,1B0,1B1",
            "0F0,0F1,0B0,0B1 / 1F0,1F1,1B0,1B1",
            "0F1 and then 0B0 ran in cells of their own",
        ),
        ("0F0,0REDUCE_GRAD,0B0", "0F0,0B0", "there was no 0REDUCE_GRAD"),
        (
            "0F0,0B0,(0F1;0B2)OVERLAP_F_B,0F2,0B1",
            "0F0,0F2,0B0,(0F1;0B2)OVERLAP_F_B,0B1",
            "0F2 stood before (0F1;0B2)OVERLAP_F_B",
        ),
    ],
)
def test_a_pipeline_is_blamed_in_the_terms_of_its_table(subject, baseline, expected):
    assert clauses(pipelines.check(subject, baseline)) == expected


def two_writers(queues=None, *, count=2, giver=(), needs=(), **more):
    tasks = [
        {"id": "a", "writes": ["x"], "signals": ["done"], "needs": needs},
        {"id": "b", "writes": ["y"], "signals": ["done"]},
        {"id": "c", "waits": {"done": count}},
        {"id": "d", "reads": ["x", "y"]},
        {"id": "e", "signals": giver},
    ]
    return plan(tasks, queues or {"p": ["a"], "q": ["b"], "r": ["c", "d"], "s": ["e"]}, **more)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"count": 1}, "c waited for done to reach 2 (now 1)"),
        ({"giver": ["done"]}, "e did not signal done"),
        ({"needs": ["b"]}, "a did not need b"),
        ({"windows": {"r": 2}}, "r had no ready window"),
        ({"queues": {"p": "a", "q": "b", "r": "c", "s": "de"}}, "d stood in r after c"),
        ({"queues": {"p": "ca", "q": "b", "r": "d", "s": "e"}}, "c stood in r at its head"),
    ],
)
def test_a_plan_is_blamed_for_each_kind_of_difference(changes, expected):
    if "queues" in changes:
        changes = {"queues": {queue: list(row) for queue, row in changes["queues"].items()}}
    assert clauses(verify(two_writers(**changes), two_writers())) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dep": (-1, -1)}, 'gpu0.tb1.step0 had depid="0" deps="0"'),
        ({"hasdep": 0}, 'gpu0.tb0.step0 had hasdep="1"'),
    ],
)
def test_an_algorithm_is_blamed_by_its_attributes(tmp_path, changes, expected):
    def copying(dep=(0, 0), hasdep=1, idle=0, **attributes):
        first = msccl.tb(msccl.step("cpy", "i0", "s0", hasdep=hasdep))
        second = msccl.tb(msccl.step("cpy", "s0", "o0", dep=dep, hasdep=idle))
        return msccl.algo("allgather", 1, [[first, second]], **attributes)

    subject = copying(**changes, idle=1, proto="LL")
    assert clauses(msccl.check(tmp_path, subject, against=copying())) == expected


def test_an_algorithm_is_blamed_for_a_protocol_with_fewer_slots(tmp_path):
    def exchanging(proto):
        steps = [msccl.step(type, f"{at}{n}") for type, at in ("si", "ro") for n in range(3)]
        gpus = [[msccl.tb(*steps, send=peer, recv=peer)] for peer in (1, 0)]
        return msccl.algo("custom", 3, gpus, proto=proto)

    report = msccl.check(tmp_path, exchanging("Simple"), against=exchanging("LL"))
    assert clauses(report) == "the protocol was LL"


def test_a_megakernel_is_blamed_for_the_one_harmful_edit_beside_its_reorder():
    configs = megakernel.plan_moe(megakernel.tiny())
    waiting = [
        t for t in configs[0].cube_task_indices if configs[0].tasks[t]["dependent_event"] != NONE
    ]
    configs[0].tasks[waiting[0]]["dependent_event"] = NONE
    (difference,) = verify(configs, megakernel.unordered(), "graph").findings[0].blame.differences
    assert difference.task.startswith("rank0")
    assert difference.was > difference.now == 0


def test_a_task_graph_is_blamed_for_the_event_that_a_task_no_longer_waits_for(tmp_path):
    edited = mirage.chain()
    edited["all_tasks"][3]["dependent_event"] = mirage.NONE
    paths = saved(tmp_path / "new.json", edited), saved(tmp_path / "old.json", mirage.chain())
    report = verify(*paths, "graph", workers=2)
    assert clauses(report) == "identity#3(z) waited for event 2 to reach 1"
