"""Loops with batches and waits: how torch's are recorded, and what the plan of any demands."""

import re

import pytest
from torch.distributed.pipelining import schedules

from schedproof import InputError
from schedproof.proofs.pipeline.wording import PipelineWording
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.pipeline.actions import parse_cell
from schedproof.specs.pipeline.layout import Layout
from schedproof.specs.pipeline.loops import RecordedLoop, record_loop
from schedproof.specs.pipeline.lowering import Lowering
from schedproof.specs.pipeline.schedule import PipelineSchedule
from tests.support.pipelines import TRANSPORTS

FIRST = "0F0 0SEND_F0 0F1 !0SEND_F0 0SEND_F1+0RECV_B0! 0B0 0RECV_B1! 0B1 0REDUCE_GRAD"
SECOND = "1RECV_F0! 1F0 1B0 1SEND_B0+1RECV_F1! 1F1 1B1 1SEND_B1! 1REDUCE_GRAD"


def written(*rows):
    """`a+b` is a batch. `!` waits for what stands before it, or else for what stands behind it."""
    loop = RecordedLoop()
    for text in rows:
        row, awaited = [], []
        for word in text.split():
            actions = [parse_cell(name)[0] for name in re.findall(r"\w+", word)]
            if not word.startswith("!"):
                loop.waits.extend((actions[0], launch) for launch in awaited)
                loop.batches.update(dict.fromkeys(actions if "+" in word else (), actions[-1]))
                row, awaited = row + actions, []
            awaited += actions * ("!" in word)
        loop.rows.append(row)
    return loop


def lowered(*rows, p2p="rank"):
    loop = written(*rows)
    return Lowering(Layout(PipelineSchedule(loop.rows), loop=loop), p2p)


def codes(*rows):
    """Under each transport."""
    found = []
    for lowering in (lowered(*rows, p2p=p2p) for p2p in TRANSPORTS):
        wording = PipelineWording(lowering)
        report = check_plan(lowering.plan, settings=Settings(engine="graph"), wording=wording)
        found.append(" ".join(sorted({finding.code for finding in report.findings})))
    return found


def test_the_recording_has_the_launches_batches_and_waits_of_torchs_1f1b():
    before = dict(vars(schedules))
    assert record_loop(schedules, schedules.Schedule1F1B, 2, 2) == written(FIRST, SECOND)
    assert vars(schedules) == before


def test_the_recording_of_torchs_gpipe_has_no_batch():
    assert record_loop(schedules, schedules.ScheduleGPipe, 2, 1) == written(
        "0F0 0SEND_F0! 0RECV_B0! 0B0 0REDUCE_GRAD", "1RECV_F0! 1F0 1B0 1SEND_B0! 1REDUCE_GRAD"
    )


def test_a_loop_that_asks_more_of_its_stage_is_refused():
    class Later(schedules.ScheduleGPipe):
        def _step_microbatches(self, target_mbs):
            self._stage.prefetch()

    with pytest.raises(InputError, match=r"this torch's Later is not modelled .*prefetch"):
        record_loop(schedules, Later, 2, 2)


def test_the_parts_of_a_batch_move_side_by_side():
    assert codes(FIRST, SECOND) == [""] * 4
    apart = FIRST.replace("+", "! "), SECOND.replace("+", "! ")
    assert codes(*apart) == ["deadlock"] * 4
    unawaited = FIRST.replace("+", " "), SECOND.replace("+", " ")
    assert codes(*unawaited) == ["deadlock", "deadlock", "", ""]


def test_a_batch_starts_and_ends_as_one():
    plan = lowered(FIRST, SECOND).plan

    def waits(name):
        return {event.replace(".transfer", "'") for event in plan.task(f"{name}.transfer").waits}

    assert waits("0SEND_F1") == {"0RECV_B0", "1RECV_F1", "1RECV_F0'"}
    assert waits("0RECV_B0") == {"0RECV_B0", "0SEND_F0'", "1SEND_B0'"}
    assert waits("1SEND_B0") == {"1RECV_F1", "0RECV_B0", "0SEND_F0'"}
    assert waits("1SEND_B1") == {"1SEND_B1", "1RECV_F1'", "0RECV_B1", "0SEND_F1'", "0RECV_B0'"}
    assert list(plan.queues["rank0.p2p#2"]) == ["0RECV_B0.transfer"]


def test_set_up_lazily_a_batch_meets_only_a_batch():
    found = codes(FIRST, SECOND.replace("+", " "))
    assert (found[0], "mismatched-message" in found[1], found[2:]) == ("", True, ["", ""])


def test_a_loop_has_to_wait_for_what_it_receives():
    assert codes(FIRST, SECOND.replace("1RECV_F0!", "1RECV_F0")) == ["broken-dependency"] * 4


def test_a_stray_of_a_loop_is_found_like_any_other():
    assert codes(FIRST.replace("0F1", "0SEND_F7+0RECV_B7! 0F1"), SECOND) == ["extra-task"] * 4
