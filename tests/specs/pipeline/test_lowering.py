"""What a schedule's plan demands. Nothing here imports torch."""

import random
from collections import Counter, defaultdict

import pytest

from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.csv_file import read_pipeline
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.lowering import Lowering
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.specs.pipeline.transports import TRANSPORTS


def lowered(text, p2p="rank"):
    rows = (row.split(",") for row in text.split(" / "))
    return Lowering(Layout(PipelineSchedule(rows)), p2p).plan


def codes(text, p2p="rank"):
    report = check_plan(lowered(text, p2p), settings=Settings(engine="graph"))
    assert report.verdict == ("refuted" if report.findings else "proved")
    return " ".join(sorted({finding.code for finding in report.findings}))


@pytest.mark.parametrize(
    ("text", "missing", "stray"),
    [
        ("0F0", ["0B0"], []),
        ("0B0", ["0F0"], []),
        ("0F0,0I0", ["0W0"], []),
        ("0F0,0W0", ["0I0"], []),
        ("0F0,0B0,0I0,0W0", [], ["0I0", "0W0"]),
        ("0F0,0B0,(0F7;0B7)OVERLAP_F_B", ["0F1", "0B1"], ["0F7", "0B7"]),
        # Most stages say how many microbatches there are, and the larger number wins a tie.
        ("0F0,0F1,0B0 / 1F0,1B0 / 2F0,2B0", [], ["0F1"]),
        ("0F0,0B0 / 1F0,1F1,1B0,1B1", ["0F1", "0B1"], []),
    ],
)
def test_the_plan_declares_the_actions_that_ought_to_exist(text, missing, stray):
    report = check_plan(lowered(text), settings=Settings(engine="graph"))
    found = {finding.code: finding.tasks for finding in report.findings}
    assert (found.get("lost-task", []), found.get("extra-task", [])) == (missing, stray)


def test_each_release_of_parameters_calls_for_another_gathering():
    twice = "0UNSHARD,0F0,0RESHARD,0UNSHARD,0F1,0RESHARD,{}0B0,0B1"
    assert codes(twice.format("")) == "lost-task"
    assert codes(twice.format("0UNSHARD,")) == ""
    queue = lowered(twice.format("0UNSHARD,")).queues["rank0"]
    assert list(queue[::3]) == ["0UNSHARD", "0UNSHARD#2", "0UNSHARD#3"]


def test_a_release_of_parameters_needs_its_gathering():
    assert codes("0UNSHARD,0F0,0B0,0RESHARD,0RESHARD") == "lost-task"


def test_an_overlap_joins_its_tasks_and_leaves_out_its_strays():
    plan = lowered("(0F0;0B0;0B7)OVERLAP_F_B / 1F0,1B0")
    assert (plan.task("0F0").waits, plan.task("0B0").signals) == ({"1B0": 1}, ["0F0"])


def test_a_task_waits_in_vain_for_a_lost_receive():
    plan = lowered("0F0,0SEND_F0,0B0 / 1F0,1B0,1SEND_B0")
    assert plan.task("1F0").waits == {"1RECV_F0.transfer": 1}
    assert plan.task("0B0").waits == {"0RECV_B0.transfer": 1}
    assert {event for task in plan.tasks() for event in task.signals} == {"0SEND_F0", "1SEND_B0"}


def test_a_task_has_the_place_of_its_cell_and_a_transfer_that_of_its_launch(tmp_path):
    (path := tmp_path / "s.csv").write_text("0F0,0SEND_F0,0B7\n\n1RECV_F0,1F0,1B0\n")
    plan = Lowering(Layout(read_pipeline(path, 1000)), "rank").plan
    places = {task.id: task.where.removeprefix(f"{path}:") for task in plan.tasks() if task.where}
    assert places == {
        "0F0": "1:1",
        "0SEND_F0": "1:2",
        "0SEND_F0.transfer": "1:2",
        "1RECV_F0": "3:1",
        "1RECV_F0.transfer": "3:1",
        "1F0": "3:2",
        "1B0": "3:3",
    }


def test_a_stray_lends_its_place_to_no_task(tmp_path):
    (path := tmp_path / "s.csv").write_text("0F0,0B7\n")
    assert Lowering(Layout(read_pipeline(path, 1000)), "rank").plan.wheres == [f"{path}:1:1", None]


def test_rows_from_python_have_ranks_but_no_lines():
    assert lowered("0F0,0B0").wheres is None
    with pytest.raises(InputError, match=r"^rank 1, column 1: 0B0 puts stage 0 on rank 1") as error:
        lowered("0F0 / 0B0")
    assert error.value.line is None


def test_every_overlap_signals_only_once_all_its_parts_are_done():
    plan = lowered(
        "0F0,0F1,0F2,0B0,0B1,0B2 / (1F0;1B0)OVERLAP_F_B,(1F1;1F2;1B1)OVERLAP_F_B,1B2 / "
        "2F0,2B0,2F1,2B1,2F2,2B2"
    )
    signals = {name: set(plan.task(name).signals) for name in plan.queues["rank1"]}
    assert {name: events for name, events in signals.items() if events} == {
        "1B0": {"1F0", "1B0"},
        "1B1": {"1F1", "1F2", "1B1"},
        "1B2": {"1B2"},
    }


THREE_FORWARDS_FIRST = (
    "0F0,0SEND_F0,0F1,0SEND_F1,0F2,0SEND_F2,0RECV_B0,0B0,0RECV_B1,0B1,0RECV_B2,0B2 / "
    "1RECV_F0,1F0,1RECV_F1,1F1,1RECV_F2,1F2,1B0,1SEND_B0,1B1,1SEND_B1,1B2,1SEND_B2"
)


@pytest.mark.parametrize("p2p", TRANSPORTS)
@pytest.mark.parametrize("n", [1, 2])
def test_a_send_waits_until_its_receive_is_next(p2p, n):
    send, receive = f"0SEND_F{n}", f"1RECV_F{n}"
    plan = lowered(THREE_FORWARDS_FIRST, p2p)
    peer = {receive, f"1RECV_F{n - 1}.transfer"}
    assert set(plan.task(f"{send}.transfer").waits) == {send, *peer}
    assert set(plan.task(f"{receive}.transfer").waits) == {receive, f"{send}.transfer"}


def test_a_timeline_charges_computation_and_transfers_but_no_launch():
    tasks = map(lowered(THREE_FORWARDS_FIRST).task, ["0B0", "0SEND_F0", "0SEND_F0.transfer"])
    drawn = [(task.stage, task.cost) for task in tasks]
    assert drawn == [("B", 2), ("SEND_F", 0), ("transfer", 0.05)]


def test_a_rank_without_actions_is_refused():
    with pytest.raises(InputError, match="rank 1 has no action"):
        lowered("0F0,0B0 / , / 1F0,1B0")


@pytest.mark.parametrize(("forwards", "most"), [(1, 1_000), (200, 2_000)])
def test_a_schedule_may_lack_most_of_its_forwards_only_while_it_is_small(forwards, most):
    rows = [[f"0F{n}" for n in range(forwards)]]
    assert Layout(PipelineSchedule(rows, microbatches=most)).microbatches == most
    with pytest.raises(InputError, match="most of it is missing"):
        Layout(PipelineSchedule(rows, microbatches=most + 1))


def hangs(rows, rank_of, p2p):
    """Runs rows of (stage, kind, microbatch) on a plain model of each transport."""
    at, queues, moved, mail = [0] * len(rows), defaultdict(list), set(), Counter()

    def launch(rank):
        if at[rank] == len(rows[rank]):
            return False
        stage, kind, microbatch = action = rows[rank][at[rank]]
        if kind in "FB":
            source = stage - 1 if kind == "F" else stage + 1
            remote = source in range(len(rank_of)) and rank_of[source] != rank
            if remote and (stage, f"RECV_{kind}", microbatch) not in moved:
                return False
        else:
            peer = rank_of[stage + 1 if kind in ("SEND_F", "RECV_B") else stage - 1]
            group = kind[-1] if p2p == "direction" else ""
            key = {"pair": (peer,), "buffered": (peer, kind[0])}.get(p2p, (group,))
            queues[rank, *key].append((rank, peer, kind[0], group, action))
        at[rank] += 1
        return True

    def transfer():
        heads = {queue[0][:4]: queue for queue in queues.values() if queue}
        for (rank, peer, way, group), queue in heads.items():
            if p2p == "buffered" and (way == "S" or mail[peer, rank]):
                mail[(rank, peer) if way == "S" else (peer, rank)] += 1 if way == "S" else -1
                moved.add(queue.pop(0)[4])
                return True
            if p2p != "buffered" and way == "S" and (other := heads.get((peer, rank, "R", group))):
                moved.update([queue.pop(0)[4], other.pop(0)[4]])
                return True
        return False

    while any(map(launch, range(len(rows)))) or transfer():
        pass
    return at != list(map(len, rows)) or any(queues.values())


def serial_rows(rank_of, microbatches):
    rows, stages = [[] for _ in set(rank_of)], range(len(rank_of))
    for kind, order, step in (("F", stages, 1), ("B", stages[::-1], -1)):
        for microbatch in range(microbatches):
            for stage in order:
                rows[rank_of[stage]].append((stage, kind, microbatch))
                if stage + step in stages and rank_of[stage + step] != rank_of[stage]:
                    rows[rank_of[stage]].append((stage, f"SEND_{kind}", microbatch))
                    rows[rank_of[stage + step]].append((stage + step, f"RECV_{kind}", microbatch))
    return rows


@pytest.mark.usefixtures("no_copies")
def test_moved_launches_hang_exactly_when_a_plain_simulation_does():
    rng, seen = random.Random(0), set()
    for _ in range(150):
        rank_of = rng.choice([(0, 1, 2), (0, 1, 1, 0), (0, 1, 2, 0), (1, 0, 1)])
        rows = serial_rows(rank_of, 2)
        row = rng.choice(rows)
        at = rng.choice([at for at, (_, kind, _) in enumerate(row) if kind not in "FB"])
        row.insert(rng.randrange(len(row)), row.pop(at))
        text = " / ".join(",".join("{}{}{}".format(*action) for action in row) for row in rows)
        expected = tuple(hangs(rows, rank_of, p2p) for p2p in TRANSPORTS)
        assert tuple("deadlock" in codes(text, p2p) for p2p in TRANSPORTS) == expected, text
        seen.add(sum(expected))
    assert seen == {0, 1, 2, 3, 4}
