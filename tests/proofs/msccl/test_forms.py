"""Which forms of an algorithm are checked, and how their reports become one."""

from dataclasses import replace

import pytest

from schedproof.proofs.msccl import check as checking
from schedproof.proofs.settings import Settings
from schedproof.specs.report import ReportWarning
from tests.support.msccl import algo, all_pairs, check, exchange, read, ring, step, tb


@pytest.fixture
def calls(monkeypatch):
    """The engine asked about each form's plan, and the cut of each form that is replayed."""
    engines, cuts = [], []
    check_plan, check_collective = checking.check_plan, checking.check_collective

    def spy_on_plan(plan, *, settings, **options):
        engines.append(settings.engine)
        report = check_plan(plan, settings=Settings(engine="graph"), **options)
        return replace(report, notes=["of the plan"])

    def spy_on_collective(lowering, report):
        cuts.append(lowering.cut)
        warning = ReportWarning(code="w", message="m")
        return replace(check_collective(lowering, report), warnings=[warning])

    monkeypatch.setattr(checking, "check_plan", spy_on_plan)
    monkeypatch.setattr(checking, "check_collective", spy_on_collective)
    return engines, cuts


@pytest.mark.parametrize(("engine", "on_cuts"), [("auto", "graph"), ("z3", "z3")], ids=range(2))
def test_only_whole_steps_get_a_second_opinion(tmp_path, calls, engine, on_cuts):
    report = check(tmp_path, exchange(1, cnt=2, maxBytes=0), engine=engine)
    assert calls == ([engine, on_cuts], [None, 1])
    assert (report.verdict, len(report.warnings)) == ("proved", 1)
    assert report.notes == ["the out-of-place call: of the plan"]


def test_no_cut_is_tried_after_a_deadlock(tmp_path, calls, no_copies):
    report = check(tmp_path, exchange(3, cnt=2, maxBytes=0))
    assert (calls[0], report.source) == (["graph"], "")
    assert [note[:20] for note in report.notes] == ["of the plan", "the deadlock would g"]


def test_a_cut_is_not_replayed_if_whole_steps_give_no_proof_of_the_result(tmp_path, calls):
    check(tmp_path, exchange(1, cnt=2, maxBytes=0) | {"coll": "custom"})
    assert calls[1] == [None]


def test_a_result_is_not_proved_if_a_cut_hangs(tmp_path):
    report = check(tmp_path, exchange(1, cnt=3, maxBytes=0))
    assert report.claim("collective").verdict == "unknown"
    assert report.findings[0].message.startswith("the out-of-place call with messages cut to 1 ")


def test_a_sort_of_fault_is_shown_in_one_form_only(tmp_path):
    blocks = [tb(step("cpy", "i0", "s0")), tb(step("cpy", "s0", "s1"))]
    assert len(check(tmp_path, algo("custom", 2, [blocks], inplace=1)).findings) == 1


def test_a_schedule_that_ends_has_no_note_on_slots(tmp_path):
    ends = [[tb(*[step("s")] * 3, send=1)], [tb(*[step("r")] * 3, recv=0)]]
    assert check(tmp_path, algo("custom", 1, ends, inplace=1, outofplace=0)).notes == []


def test_the_replay_is_announced(tmp_path):
    steps = []
    checking.check_algorithm(
        read(tmp_path, exchange(1)), None, Settings(engine="graph", progress=steps.append)
    )
    assert steps[-1] == "replay: collective"


def test_a_picture_shows_the_call_in_place_if_there_is_one(tmp_path):
    plan = checking.algorithm_plan(read(tmp_path, ring("allreduce", 2)))
    assert len(plan.buffers) == 2


@pytest.mark.parametrize(
    ("limit", "value", "verdict"),
    [
        ("_MOST_CUT", 3, "proved"),
        ("_MOST_CUT", 2, "unknown"),
        # Cuts to 2 chunks and to 1 add 1 and 2 tasks to each of 4 steps.
        ("_MOST_PIECES", 12, "proved"),
        ("_MOST_PIECES", 11, "unknown"),
    ],
)
def test_past_a_limit_on_cuts_no_run_is_proved(tmp_path, monkeypatch, limit, value, verdict):
    monkeypatch.setattr(checking, limit, value)
    sender = tb(step("s", cnt=3), step("s", cnt=3), step("cpy", "i0", "s0", cnt=3), send=1)
    receiver = tb(step("r", cnt=3), step("r", cnt=3), recv=0)
    report = check(tmp_path, algo("custom", 3, [[sender], [receiver]], maxBytes=0))
    assert report.claim("deadlock-free").verdict == verdict


def test_steps_of_even_size_are_cut_into_no_more_pieces_than_they_need(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "_MOST_PIECES", 10)  # 1, 1 and 3 tasks for each of 2 steps
    gpus = [[tb(step("s", cnt=4), send=1)], [tb(step("r", cnt=4), recv=0)]]
    assert check(tmp_path, algo("custom", 4, gpus, maxBytes=0)).claim("race-free").engines


def test_a_block_that_only_sends_or_only_receives_needs_its_channel_too(tmp_path):
    gpus = [[tb(step("s"), send=1, chan=1)], [tb(step("r"), recv=0, chan=1)]]
    assert "uses chan=1" in check(tmp_path, algo("custom", 1, gpus)).claim("race-free").reason


@pytest.mark.parametrize(
    ("algorithm", "assumed"),
    [
        (exchange(1), ["each step fits one"]),
        (exchange(1, cnt=2, maxBytes=0), ["cut into pieces that fit"]),
        (all_pairs("allreduce", 2) | {"inplace": 1}, ["each step fits one"]),
        (exchange(1) | {"coll": "custom"}, ["each step fits one"]),
        (exchange(1) | {"coll": "custom", "inplace": 1}, ["fits one", "at the same address"]),
        (exchange(1) | {"coll": "gather", "inplace": 1}, ["fits one"]),
        (exchange(1, proto="LL"), ["fits one", "although LL has no barrier there"]),
        (algo("custom", 1, [[tb(step("cpy"))]], proto="LL"), ["fits one"]),
        (ring("allgather", 2), ["fits one"]),
        (
            ring("allgather", 3),
            ["fits one", "rcs; RCCL's stock build fails each call that needs them"],
        ),
    ],
)
def test_a_report_assumes_only_what_its_algorithm_needs(tmp_path, algorithm, assumed):
    *own, _ = check(tmp_path, algorithm).assumptions
    assert all(line.endswith(words) for line, words in zip(own, assumed, strict=True))
