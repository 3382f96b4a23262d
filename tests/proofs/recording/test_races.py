"""Races within a rank, under the least order that CUDA, NCCL and gloo promise."""

import pytest
from msgspec.structs import replace

from schedproof.proofs.recording import races
from schedproof.proofs.recording.check import recording_plan
from schedproof.specs.errors import CheckerError
from schedproof.specs.recording.race_program import race_program
from schedproof.specs.recording.sure import sure_part
from tests.support.traces import (
    BARRIER,
    HOST,
    MAIN,
    all_reduce,
    checked,
    library,
    outcome,
    receive,
    recording_of,
    send,
)


def communicating(program):
    return lambda s: (program(s), s.call(BARRIER))


def steps(text, backend="nccl", *, eager=True):
    """Runs Python on `s`, two tensors of the default stream, and two side streams."""

    def program(s):
        names = {"s": s, "x": s.tensor(), "y": s.tensor(), "a": s.stream(), "b": s.stream()}
        exec(text, globals() | names | {"peer": 1 - s.rank, "way": receive if s.rank else send})

    return outcome(communicating(program), 2, backend, eager=eager)


@pytest.mark.parametrize(
    ("racy", "mend"),
    [
        ("s.write(x, a); {}; s.read(x)", "s.wait_stream(MAIN, a)"),
        ("s.read(x, a); {}; s.write(x)", "s.synchronize()"),
        ("s.write(x, a); {}; s.write(x, b)", "s.wait_stream(HOST, a)"),
        ("s.write(x, a); s.wait_stream(MAIN, b); {}; s.read(x)", "s.wait_stream(MAIN, a)"),
        ("s.write(x, a); {}; s.wait_stream(MAIN, b); s.read(x)", "s.wait_stream(b, a)"),
        ("m = s.mark(a); s.write(x, a); {}; s.wait_event(MAIN, m); s.read(x)", "m = s.mark(a)"),
        ("s.synchronize(); s.write(x, a); {}; s.read(x)", "s.synchronize()"),
        (
            "p = s.tensor(memory='pinned'); s.write(p); {}; s.read(p, HOST)",
            "s.wait_stream(HOST, MAIN)",
        ),
        ("w = s.start(all_reduce(x)); {}; s.read(x)", "s.wait(w)"),
        ("w = s.start(all_reduce(x)); {}; s.read(x)", "s.synchronize()"),
        ("w = s.start(all_reduce(x)); s.wait(w); {}; s.read(x, a)", "s.wait(w, a)"),
        ("s.write(x, a); {}; s.wait(s.start(all_reduce(x)))", "s.wait_stream(MAIN, a)"),
        (
            "s.start(all_reduce(x), stream=a, asynchronous=False); {}; s.read(x)",
            "s.wait_stream(MAIN, a)",
        ),
        (
            "g = s.group('g'); w = s.start(all_reduce(x)); {}; s.call(all_reduce(x), on=g)",
            "s.wait(w)",
        ),
        ("w = s.start(way(peer, x), asynchronous=False); {}; s.write(x)", "s.wait(w)"),
        (
            "w = s.start(all_reduce(x), all_reduce(y), stream=a, asynchronous=False, "
            "batched=True); {}; s.read(y)",
            "s.wait(w, MAIN)",
        ),
        # The allocator: a freed block's last use, and the next block's first.
        ("s.read(x, a); {}; s.free(x); s.write(s.tensor())", "s.record_stream(x, a)"),
        ("s.read(x, a); s.free(x); {}; s.write(s.tensor())", "s.wait_stream(MAIN, a)"),
        (
            "s.read(x, a); s.record_stream(x, b); {}; s.free(x); s.write(s.tensor())",
            "s.wait_stream(b, a)",
        ),
        ("s.read(x, a); s.free(x); s.tensor(); {}; s.write(s.tensor())", "s.synchronize()"),
        (
            "s.read(x, a); s.free(x); {}; s.write(s.tensor()); s.synchronize(); "
            "s.write(s.tensor(), b)",
            "s.wait_stream(MAIN, a)",
        ),
        ("s.read(x); s.free(x); {}; s.write(s.tensor(), a)", "s.wait_stream(a, MAIN)"),
        (
            "s.read(x); s.wait_stream(a, MAIN); s.read(y); s.free(y); s.free(x); {}; "
            "s.write(s.tensor(), a)",
            "s.wait_stream(a, MAIN)",
        ),
        (
            "s.read(x, a); s.free(x); s.wait_stream(MAIN, a); s.write(s.tensor()); s.read(y, a); "
            "{}; s.free(y); s.write(s.tensor())",
            "s.record_stream(y, a)",
        ),
        (
            "w = s.start(all_reduce(x)); s.wait(w, a); {}; s.free(x); s.write(s.tensor())",
            "s.record_stream(x, a)",
        ),
        (
            "w = s.start(all_reduce(x)); s.free(x); s.wait(w, a); {}; s.write(s.tensor())",
            "s.wait(w)",
        ),
    ],
)
def test_a_race_and_what_mends_it(racy, mend):
    assert steps(racy.format("pass")) == "race"
    assert steps(racy.format(mend)) == "proved"


@pytest.mark.parametrize(
    "sound",
    [
        "s.read(x, a); s.read(x, b)",
        "s.write(x, a); s.write(y, b)",
        "s.write(replace(x, length=0), a); s.write(x)",
        "p = s.tensor(memory='pinned'); s.write(p, HOST); s.read(p, a)",
        "s.start(all_reduce(x)); s.call(all_reduce(x))",
        "s.call(all_reduce(x), stream=a); s.wait(s.start(all_reduce(x), stream=b))",
        "s.start(all_reduce(x)); s.free(x); s.write(s.tensor())",
        "s.wait(s.start(way(peer, x)), a); s.free(x); s.write(s.tensor())",
        "s.read(x, a); s.free(x); s.write(s.tensor(b), b)",
        "s.read(x, a); s.free(x); s.write(s.tensor(), a)",
        "s.read(x, a); s.free(x); s.write(y)",
        "s.read(replace(x, length=0), a); s.free(x); s.write(s.tensor())",
        "s.wait(s.start(all_reduce(x), all_reduce(x)))",
        "p = s.tensor(memory=None); s.record_stream(p, a); s.wait(s.start(all_reduce(p)))",
        "s.read(x); s.synchronize(); s.free(x); s.write(s.tensor(), a)",
        "s.read(x); s.free(x); s.wait_stream(a, MAIN); s.read(y); s.write(s.tensor(), a)",
        "p = s.tensor(memory='pinned'); s.read(p); s.free(p); "
        "s.write(s.tensor(memory='pinned'), HOST)",
    ],
)
def test_no_false_alarm(sound):
    assert steps(sound) == "proved"


def test_a_pair_has_its_own_communicator_only_without_device_id():
    text = "s.start(all_reduce(x)); s.call(way(peer, x))"
    assert (steps(text, eager=True), steps(text, eager=False)) == ("proved", "race")


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_the_parts_of_a_batch_run_side_by_side(backend):
    assert steps("s.call(send(peer, x), receive(peer, y), batched=True)", backend) == "proved"
    racy = "s.wait(s.start(send(peer, x), receive(peer, x), batched=True))"
    assert steps(racy, backend) == "race"


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("s.wait(w)", "proved"),
        ("s.call(BARRIER)", "proved"),
        ("s.call(replace(BARRIER, reduction='monitored'))", "race"),
        ("s.call(replace(BARRIER, collective='broadcast', peer=0))", "race"),
        ("s.call(BARRIER, on=s.group('g', backend='gloo'))", "race"),
        ("s.call(all_reduce(y)); s.call(all_reduce(y))", "race"),
        ("s.synchronize()", "race"),
    ],
)
def test_each_transfer_of_gloo_needs_its_own_wait(between, expected):
    assert steps(f"w = s.start(all_reduce(x)); {between}; s.read(x, HOST)", "gloo") == expected


def test_a_barrier_of_gloo_ends_no_send():
    assert steps("s.start(way(peer, x)); s.call(BARRIER); s.write(x, HOST)", "gloo") == "race"


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("start=4, length=4, repeats=((4, 16),)", "proved"),
        ("start=3, length=4, repeats=((4, 16),)", "race"),
        ("start=48, length=1", "race"),
        ("start=4, length=40, exact=False", "unknown"),
        ("start=15, length=40, exact=False", "unknown"),
        ("start=16, length=40, exact=False", "race"),
    ],
)
def test_strided_extents_are_exact(second, expected):
    column = "s.write(replace(x, length=4, repeats=((4, 16),)), a)"
    assert steps(f"{column}; s.write(replace(x, {second}), b)") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "s.write(x, HOST); h = s.hand_off(); s.thread(7); s.take_over(h); s.read(x, HOST)",
            "proved",
        ),
        (
            "h = s.hand_off(); s.write(x, HOST); s.thread(7); s.take_over(h); s.read(x, HOST)",
            "unknown",
        ),
        ("s.write(x); h = s.hand_off(); s.thread(7); s.take_over(h); s.read(x, HOST)", "race"),
        (
            "s.write(x); h = s.hand_off(); s.synchronize(); s.thread(7); s.take_over(h); "
            "s.read(x, HOST)",
            "unknown",
        ),
    ],
)
def test_only_a_handoff_orders_two_threads(text, expected):
    assert steps(f"{text}; s.thread(0)") == expected


def findings(program):
    return checked(communicating(program), engine="auto").findings


def test_a_race_says_which_wait_is_missing_and_where():
    def program(s):
        x, side = s.tensor(), s.stream(at=3)
        frames = library("torch/_ops.py", 1), library("torch/x.py", 2), library("light/ddp.py", 5)
        s.write(x, side, (*frames, 10))
        s.read(x, at=11)

    [finding] = findings(program)
    assert (
        finding.message == "on ranks 0 and 1, fill_ may still be writing a tensor when sum reads it"
    )
    assert finding.witness == [
        "fill_ runs on the stream made at train.py:3, from train.py:10 via light/ddp.py:5 "
        "via torch/x.py:2",
        "sum runs on the default stream, from train.py:11",
    ]
    assert finding.hint == (
        "before train.py:11, the default stream does not wait for the stream made at train.py:3, "
        "with wait_stream or wait_event"
    )
    assert list(finding.where.values()) == [
        "/home/train.py:10",
        "/home/train.py:11",
        "/env/site-packages/light/ddp.py:5",
        "/env/site-packages/torch/x.py:2",
    ]
    assert "/env/site-packages/torch/_ops.py" in finding.files


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (
            "s.start(all_reduce(x), at=10); s.read(x, at=11)",
            "before train.py:11, nothing calls wait() on the work of the all_reduce from "
            "train.py:10, with the default stream as the current one",
        ),
        (
            "s.start(all_reduce(x), at=10); s.read(x, HOST, 11)",
            "before train.py:11, nothing calls wait() on the work of the all_reduce from "
            "train.py:10, and then synchronizes the stream",
        ),
        (
            "s.write(x, at=10); s.read(x, HOST, 11)",
            "before train.py:11, the host does not wait for the default stream, with "
            "synchronize() on it or an event",
        ),
        (
            "s.read(x, s.stream(3), 10); s.free(x); s.write(s.tensor())",
            "nothing calls record_stream on the tensor from train.py:2, with the stream made at "
            "train.py:3, and the tensor is freed before the default stream has waited for that use",
        ),
        (
            "s.read(x); s.free(x); s.write(s.tensor(), s.stream(3), 11)",
            "before train.py:11, the stream made at train.py:3 does not wait for the default "
            "stream, with wait_stream or wait_event",
        ),
    ],
)
def test_hints(text, hint):
    [finding] = findings(lambda s: exec(text, globals() | {"s": s, "x": s.tensor(at=2)}))
    assert finding.hint == hint


def test_one_missing_wait_is_one_finding_over_lines_steps_and_ranks():
    def program(s):
        weights, side = [s.tensor() for _ in range(4)], s.stream()
        for _ in range(3):
            s.synchronize()
            for line, weight in enumerate(weights):
                s.write(weight, side, 10 + line)
            for line, weight in enumerate(weights):
                s.read(weight, at=20 + line)

    [finding] = findings(program)
    assert finding.count == 4 * 3 * 2


@pytest.mark.parametrize(("second", "count"), [("zero/copy.py", 1), ("other/copy.py", 2)])
def test_one_missing_record_stream_is_one_finding_for_each_library(second, count):
    def program(s):
        side = s.stream()
        for file in ("zero/reduce.py", second):
            x = s.tensor(at=50)
            s.wait_stream(side, MAIN)
            s.read(x, side, (library(file, 5), 52))
            s.free(x)
        s.write(s.tensor())

    assert len(findings(program)) == count


def test_every_cause_is_listed():
    def program(s):
        side, x, y = s.stream(), s.tensor(), s.tensor()
        # One wait would mend both, but a project may accept only the library's.
        s.write(x, side, (library("light/ddp.py", 5), 10))
        s.write(y, side, 11)
        s.run("add", reads=[x, y], at=12)
        for line in range(20, 40, 2):
            s.write(z := s.tensor(), side, line)
            s.read(z, at=line + 1)
        for z in (s.tensor(at=50), s.tensor(at=51)):
            s.read(z, side, 52)
            s.free(z)
        s.write(s.tensor())

    report = checked(communicating(program))
    assert len(report.findings) == 2 + 10 + 2
    assert report.claim("race-free").exhaustive
    assert report.notes == []


def test_a_doubtful_race_keeps_the_list_from_being_whole():
    def program(s):
        side, x, y = s.stream(), s.tensor(), s.tensor()
        s.run("fill_", side, writes=[x, replace(y, start=8, length=8)])
        s.run("add", reads=[x, replace(y, exact=False)])

    claim = checked(communicating(program)).claim("race-free")
    assert (claim.verdict, claim.exhaustive) == ("refuted", False)


def racing(s):
    s.write(x := s.tensor(), s.stream())
    s.read(x, MAIN)


def test_the_engines_check_the_list(monkeypatch):
    monkeypatch.setattr(races, "racing_pairs", lambda program: [])
    with pytest.raises(CheckerError, match="not among those that were listed"):
        checked(racing)


@pytest.mark.parametrize("program", [racing, lambda s: s.call(all_reduce(size=1 + s.rank))])
def test_the_plan_to_show_has_the_tasks_of_the_finding(program):
    [finding] = checked(program).findings
    assert len(finding.evidence.tasks) == 2
    assert set(finding.evidence.tasks) <= set(recording_plan(recording_of(program)).ids)


def test_more_steps_make_no_more_queues():
    def queues(count):
        def program(s):
            x, gloo = s.tensor(), s.group("g", backend="gloo")
            for step in range(count):
                s.wait(s.start(all_reduce(x)), side := s.stream())
                s.write(x, side)
                s.wait_stream(HOST, side)
                work, start = s.start(all_reduce(x), on=gloo), s.hand_off()
                s.thread(10_000 + step)
                s.take_over(start)
                s.wait(work)
                s.write(x, HOST)
                end = s.hand_off()
                s.thread(0)
                s.take_over(end)

        assert outcome(program) == "proved"
        part = sure_part(0, recording_of(program).ranks[0], search=True)
        return len({each.queue for each in race_program(0, part.events).issued})

    assert queues(30) == queues(3)


@pytest.mark.parametrize(
    "sound",
    [
        "s.write(x); s.call(all_reduce(x), stream=MAIN)",
        "s.start(all_reduce(x), stream=MAIN); s.free(x); s.write(s.tensor())",
        "s.start(all_reduce(x)); s.start(all_reduce(y)); s.call(BARRIER); s.read(x, HOST)",
    ],
)
def test_no_false_alarm_on_gloo(sound):
    assert steps(sound, "gloo") == "proved"


def test_a_race_names_the_line_that_described_a_part_of_a_batch():
    def program(s):
        x = s.tensor()
        part = receive(0, x) if s.rank else send(1, x)
        s.start(replace(part, site=s.site(5)), batched=True, at=10)
        s.write(x, at=11)

    [finding] = findings(program)
    assert list(finding.where.values()) == ["/home/train.py:5", "/home/train.py:11"]


def test_a_proof_counts_only_the_memory_that_is_shared():
    def program(s):
        x, y, side = s.tensor(), s.tensor(), s.stream()
        s.run("add", reads=[x, y, replace(x, length=0)])
        s.wait_stream(side, MAIN)
        s.read(x, side)
        s.wait_stream(MAIN, side)
        s.free(x)
        s.write(s.tensor())

    claim = checked(communicating(program)).claim("race-free")
    assert claim.covered == (
        "4 accesses to memory that streams, threads or transfers share, and 2 reuses of freed "
        "memory"
    )
    assert (claim.verdict, claim.engines, claim.exhaustive) == ("proved", ["graph"], False)


def test_only_uses_that_conflict_are_listed():
    def program(s):
        x, side = s.tensor(), s.stream()
        s.read(x, side, 10)
        s.write(replace(x, start=64), side, 11)
        s.read(x, at=12)
        s.write(x, at=13)

    [finding] = findings(program)
    assert list(finding.where.values()) == ["/home/train.py:10", "/home/train.py:13"]
    assert finding.count == 2


def test_a_line_that_runs_again_after_a_wait_races_again():
    text = "s.write(x, a, 5); s.write(x, a, 6); s.wait_stream(MAIN, a); s.write(x, a, 5); s.read(x)"
    assert steps(text) == "race"


def test_record_stream_on_a_tensors_own_stream_holds_nothing_back():
    def program(s):
        s.call(BARRIER)
        s.write(old := s.tensor())
        s.record_stream(old, MAIN)
        s.free(old)
        s.write(s.tensor(), s.stream())

    assert outcome(program) == "race"
