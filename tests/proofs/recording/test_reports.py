"""What a recording's report says beside its findings: reasons, notes, assumptions and engines."""

import pytest
from msgspec.structs import replace

from schedproof import InputError
from schedproof.proofs.recording import races
from schedproof.proofs.recording.check import check_recording, recording_plan
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import unknown
from schedproof.specs.recording.events import Stepped, Unmodelled
from schedproof.specs.recording.recording import Ending, Recording
from schedproof.specs.report import Claim, Verdict
from tests.support.traces import BARRIER, HOST, all_reduce, checked, library, receive, recording_of


def sound(s):
    s.call(all_reduce(s.tensor()))


def shared(s):
    s.wait(s.start(all_reduce(x := s.tensor())))
    s.read(x)


def race(s):
    s.write(x := s.tensor(), s.stream())
    s.read(x)


def fail(s):
    s.ending, s.detail = Ending.FAILED, "KeyError: 1"


def test_a_run_that_could_have_gone_another_way_may_refute_but_proves_nothing():
    def poll(s):
        s.events.append(Unmodelled("a poll", s.site(7), possible=True))

    report = checked(lambda s: (s.rank and poll(s), shared(s)))
    assert [(claim.verdict, claim.reason, claim.engines) for claim in report.claims] == [
        ("unknown", "a poll cannot be modelled (on rank 1, at train.py:7)", [])
    ] * 3
    report = checked(lambda s: (poll(s), race(s)))
    assert report.verdict == "refuted"
    assert report.notes == ["there may be further faults, which would show once these are mended"]


def test_a_launch_on_nccl_uses_the_device():
    report = checked(lambda s: (s.write(s.tensor()), s.thread(9), sound(s)))
    assert report.claim("race-free").reason.startswith("two threads of rank 0 use the device")


def test_nothing_is_proved_beside_a_fault_if_a_rank_failed():
    report = checked(lambda s: (sound(s), race(s), fail(s)))
    assert report.claim("messages").reason == "rank 0 failed before its end"
    assert report.notes[1:] == ["ranks 0 and 1 failed; on rank 0: KeyError: 1"]


def test_a_rank_that_fails_alone_is_named_alone():
    with pytest.raises(InputError, match=r"^rank 1 failed:\nKeyError: 1$"):
        checked(lambda s: (sound(s), s.rank and fail(s)))


def test_a_recording_needs_a_rank():
    with pytest.raises(InputError, match="holds no rank"):
        check_recording(Recording(source="train.py", world_size=2, ranks={}), Settings())


def test_the_assumptions_cover_what_any_one_rank_did():
    def program(s):
        sound(s)
        if s.rank:
            s.events.append(Stepped())
            s.thread(9)

    report = checked(program)
    assert report.source == "train.py"
    assert "the recorded steps (1 optimizer step)" in report.assumptions[0]
    assert report.assumptions[-1].startswith("no thread holds up another with a lock")
    assert "the recorded steps (with no optimizer step)" in checked(sound).assumptions[0]


@pytest.mark.parametrize(
    ("program", "shown"),
    [
        (sound, "all_reduce"),
        (lambda s: (sound(s), s.rank and race(s)), "fill_"),
        (lambda s: (race(s), s.call(all_reduce(size=1 + s.rank))), "all_reduce"),
    ],
)
def test_the_plan_to_show_is_of_races_only_if_there_is_no_other_fault(program, shown):
    tasks = " ".join(recording_plan(recording_of(program)).ids)
    assert [name for name in ("all_reduce", "fill_") if name in tasks] == [shown]


def test_a_communicator_that_is_never_created_is_a_hang_and_no_mismatch():
    report = checked(lambda s: (sound(s), s.rank and s.group("late")))
    assert report.claim("deadlock-free").verdict == "refuted"
    assert report.claim("messages").reason == "a communicator is never created"


def test_an_unanswered_launch_holds_up_nccl_whatever_gloo_does_in_between():
    def program(s):
        pair, gloo = s.group("pair", (1, 2)) if s.rank else None, s.group("side", backend="gloo")
        if s.rank == 1:
            s.start(receive(0))
        s.call(BARRIER, on=gloo)
        if pair:
            s.call(all_reduce(), on=pair)
        s.ending = Ending.STEPS

    assert checked(program, 3).claim("deadlock-free").reason.startswith("the trace of rank 0 ends")


def test_what_the_engines_leave_open_on_one_rank_is_not_proved(monkeypatch):
    answers = [
        unknown("race-free", "out of time"),
        Claim(claim="race-free", verdict=Verdict.PROVED),
    ]
    monkeypatch.setattr(races, "_claim", lambda *_: answers.pop(0))
    claim = checked(shared).claim("race-free")
    assert (claim.verdict, claim.reason) == ("unknown", "out of time")
    assert claim.covered.startswith("6 accesses")


def test_only_an_engine_that_decided_for_each_rank_is_named(monkeypatch):
    answers = [
        Claim(claim="race-free", verdict=Verdict.PROVED, engines=engines)
        for engines in (["graph"], ["graph", "z3"])
    ]
    monkeypatch.setattr(races, "_claim", lambda *_: answers.pop())
    assert checked(shared).claim("race-free").engines == ["graph"]
    assert checked(sound).claim("race-free").engines == []


def inexact(s, x):
    s.write(replace(x, start=8), s.stream(), 5)
    s.read(replace(x, exact=False), at=6)


def in_two_threads(s, x):
    s.write(x, HOST, 5)
    s.thread(9)
    s.read(x, HOST, 6)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (
            inexact,
            "on rank 0, whether {} race depends on which bytes of a buffer an operator touches",
        ),
        (in_two_threads, "two threads of rank 0 use one tensor, and no hand-off orders them: {}"),
    ],
)
def test_a_doubtful_race_says_what_is_not_known(program, reason):
    claim = checked(lambda s: (sound(s), program(s, s.tensor()))).claim("race-free")
    assert claim.reason == reason.format("fill_ at train.py:5 and sum at train.py:6")


def test_progress_names_each_rank():
    said = []
    check_recording(recording_of(sound), Settings(engine="graph", progress=said.append))
    assert said[-2:] == ["races of rank 0", "races of rank 1"]


def test_a_limit_says_where_the_ranks_stood():
    def program(s):
        sound(s)
        s.ending, s.detail = Ending.LIMIT, "10 s" + ("\nat a.py:1", "\nat a.py:1", "")[s.rank]

    report = checked(program, 3)
    assert report.claim("messages").reason == "ranks 0, 1 and 2 had to be ended: 10 s"
    assert report.notes == ["ranks 0 and 1 stood at a.py:1"]


def test_a_rank_that_was_stopped_is_no_side_of_a_mismatch():
    def program(s):
        if s.rank == 2:
            s.ending = Ending.STOPPED
        else:
            sound(s)
            s.call(all_reduce(size=1 + s.rank))

    [finding] = checked(program, 3).findings
    assert finding.message.startswith("at collective 2 of")


def test_a_rank_that_has_ended_is_the_last_side_of_a_mismatch():
    mismatch, _ = checked(lambda s: s.rank and sound(s)).findings
    assert mismatch.message.endswith("but rank 0 ends with no such call")


def test_mismatches_of_one_line_are_kept_apart_by_the_files_below_it():
    def program(s):
        for name in "ab":
            below = library("light/ddp.py", 5), library(f"light/{name}.py", 1)
            s.call(all_reduce(size=1 + s.rank), on=s.group(name), at=(*below, 10))

    assert len(checked(program).findings) == 2


def test_a_sound_reuse_hides_no_earlier_one_that_races():
    def program(s):
        x, a, b = s.tensor(), s.stream(), s.stream()
        s.read(s.tensor(), b)
        s.read(x, a)
        s.free(x)
        s.write(s.tensor())
        s.synchronize()
        s.write(s.tensor(), b)

    assert [finding.code for finding in checked(program).findings] == ["race"]
