"""What RCCL refuses, and why it may run something else than the file says."""

import re

import pytest

from schedproof.proofs.msccl.doubts import doubt_about
from schedproof.proofs.msccl.limits import rejections
from tests.support.msccl import algo, check, exchange, read, step, tb, xml

IDLE = step("cpy", "i0", "i0")
WAIT = step("nop", dep=(0, 0))
IN_PLACE = {"inplace": 1, "outofplace": 0}


def alone(*blocks, chunks=1, **attributes):
    return algo("allreduce", chunks, [list(blocks)], **IN_PLACE, **attributes)


def unlabelled(algorithm):
    return re.sub(r' s="\d+"', ' s="0"', xml(algorithm))


def fan(end, peers):
    """Gpu 0 has a tb for each peer, all on one channel."""
    blocks = [tb(IDLE, **{end: peer}) for peer in range(1, peers + 1)]
    return algo("allreduce", 1, [[*blocks, tb(IDLE)], *[[tb(IDLE)]] * peers])


@pytest.mark.parametrize(
    ("make", "most", "cause"),
    [
        (lambda n: alone(*[tb(IDLE)] * n), 64, "at most 64 tbs on a gpu"),
        (lambda n: alone(tb(*[IDLE] * n)), 64, "s is 64, and RCCL takes at most 63"),
        (lambda n: alone(tb(step("cpy", cnt=n)), chunks=n), 71, "cnt is 72, and RCCL takes at"),
        (lambda n: alone(tb(step("cpy", hasdep=n))), 1, "hasdep is 2, and RCCL takes 0 or 1"),
        (lambda n: alone(tb(IDLE, chan=n)), 127, "only a chan below 128"),
        (lambda n: alone(tb(IDLE), nchannels=n), 128, "at most 128 channels"),
        (lambda n: fan("send", n), 32, "at most 32 tbs of a gpu send on one chan"),
        (lambda n: fan("recv", n), 32, "at most 32 tbs of a gpu receive on one chan"),
        (lambda n: algo("allreduce", 1, [[tb(IDLE)]] * n), 1024, "only 1,024 <gpu>s"),
        (lambda n: alone(*[tb(*[IDLE] * 63)] * 63, tb(*[IDLE] * n)), 60, "the 4,095 elements"),
        (lambda n: algo("allreduce", 1, [[tb(IDLE)], [tb()] * (1 - n)]), 0, "gpu 1 has no <tb>"),
    ],
    ids=range(11),
)
def test_one_past_a_limit_is_refused(tmp_path, make, most, cause):
    assert rejections(read(tmp_path, make(most))) == []
    (remark,) = rejections(read(tmp_path, make(most + 1)))
    assert cause in remark.text


def test_too_many_elements_are_shown_at_the_gpus_first_block(tmp_path):
    (remark,) = rejections(read(tmp_path, alone(*[tb(*[IDLE] * 63)] * 64)))
    assert remark.line == 3


def test_a_gap_in_the_ids_of_blocks_is_safe_but_refused(tmp_path):
    report = check(tmp_path, xml(exchange(1)).replace('<tb id="0"', '<tb id="2"'))
    (warning,) = report.warnings
    assert (report.verdict, warning.code) == ("proved", "runtime-rejects")
    assert warning.message == "gpu 0 has no tb 0; RCCL needs ids from 0 up, with no gap"
    assert warning.where == {"the cause": f"{tmp_path / 'algorithm.xml'}:3"}


@pytest.mark.parametrize(
    ("type", "places", "refused"),
    [
        ("cpy", ("i0", "i0"), False),
        ("cpy", ("i1", "i0"), True),
        ("cpy", ("i0", "i1"), True),
        ("rrc", ("i1", "i1"), False),
    ],
)
def test_an_empty_step_at_the_end_of_its_buffer_is_refused(tmp_path, type, places, refused):
    empty = step(type, *places, cnt=0)
    text = xml(algo("allreduce", 1, [[tb(empty, empty, recv=1)], [tb(IDLE, send=0)]]))
    found = rejections(read(tmp_path, re.sub(r'i_chunks="\d+"', 'i_chunks="1"', text)))
    assert found == [(4, "RCCL needs an offset below i_chunks=1, even with cnt=0")] * refused


def test_a_hasdep_of_2_is_safe_but_refused_unless_it_is_a_nops(tmp_path):
    report = check(tmp_path, alone(tb(step("cpy", hasdep=2)), tb(step("cpy", dep=(0, 0)))))
    assert (report.verdict, [w.code for w in report.warnings]) == ("proved", ["runtime-rejects"])
    assert check(tmp_path, alone(tb(step("nop", hasdep=2), IDLE))).warnings == []


@pytest.mark.parametrize(
    ("steps", "lines"),
    [
        ([WAIT, step("nop"), IDLE], [6]),
        ([WAIT, step("cpy", dep=(0, 0)), IDLE], []),
        ([step("nop"), IDLE], []),
        ([step("re"), WAIT, step("re"), IDLE], [7]),
    ],
)
def test_the_step_that_takes_up_a_nops_wait_needs_a_wait_of_its_own(tmp_path, steps, lines):
    assert [remark.line for remark in rejections(read(tmp_path, alone(tb(*steps))))] == lines


def test_a_refuted_algorithm_is_not_called_safe_but_refused(tmp_path):
    report = check(tmp_path, exchange(3) | {"coll": "custom"})
    assert (report.verdict, report.warnings) == ("refuted", [])


@pytest.mark.parametrize("coll", ["broadcast", "reduce", "custom"])
def test_every_collective_has_two_slots_under_simple(tmp_path, coll):
    """The receiver starts on the first channel only when the second has delivered."""
    sends = [tb(step("s"), step("s"), step("s", hasdep=1), send=1)]
    sends.append(tb(step("s", dep=(0, 2)), send=1, chan=1))
    receives = [tb(step("r", dep=(1, 0)), step("r"), step("r"), recv=0)]
    receives.append(tb(step("r", hasdep=1), recv=0, chan=1))
    report = check(tmp_path, algo(coll, 1, [sends, receives], nchannels=2))
    assert [finding.code for finding in report.findings] == ["deadlock"]
    assert report.notes[0].endswith("3 for each connection are enough, and Simple has 2")


def late(steps, deps):
    return alone(tb(*[IDLE] * (steps - 1), step("cpy", hasdep=1)), tb(step("cpy", dep=(0, deps))))


@pytest.mark.parametrize(
    ("fine", "doubted", "reason"),
    [
        (
            unlabelled(alone(tb(step("nop"), *[IDLE] * 64))),
            unlabelled(alone(tb(WAIT, *[IDLE] * 64))),
            "line 3: gpu0.tb0 has more than RCCL's 64 steps",
        ),
        *(
            (
                alone(tb(step("cpy", *["i32767", "i0"][::way])), chunks=2**16),
                alone(tb(step("cpy", *["i32768", "i0"][::way])), chunks=2**16),
                "line 4: an offset above 32,767 wraps round",
            )
            for way in (1, -1)
        ),
        (late(63, -1), late(64, -1), 'deps="-1" may wait for nothing'),
        (late(64, 0), late(64, -1), 'deps="-1" may wait for nothing'),
        (
            algo("allreduce", 1, [[tb(IDLE, send=1)], [tb(IDLE, recv=0)]]),
            algo("allreduce", 1, [[tb(IDLE, send=1)], [tb(IDLE)]]),
            "only gpu0.tb0 asks for the connection gpu0->gpu1.chan0",
        ),
        (
            algo("allreduce", 1, [[tb(IDLE, chan=1)], [tb(IDLE)]]),
            algo("allreduce", 1, [[tb(IDLE)], [tb(IDLE, recv=0)]]),
            "only gpu1.tb0 asks for",
        ),
        (
            algo("allreduce", 1, [[tb(IDLE, send=1, chan=1)], [tb(recv=0, chan=1)]], nchannels=2),
            algo("allreduce", 1, [[tb(IDLE, send=1, chan=1)], [tb(recv=0, chan=1)]]),
            "gpu0.tb0 uses chan=1, but the runtime connects only",
        ),
        *(
            (
                algo(coll, 3, [[tb(IDLE)]] * 2),
                algo(coll, 3, [[tb(IDLE)]] * 2, inplace=1),
                "a gpu's share starts inside a chunk",
            )
            for coll in ("allgather", "reducescatter")
        ),
    ],
    ids=range(10),
)
def test_what_rccl_loads_and_may_run_otherwise_is_doubted(tmp_path, fine, doubted, reason):
    assert doubt_about(read(tmp_path, fine)) is None
    assert reason in doubt_about(read(tmp_path, doubted))


def test_a_block_of_too_many_steps_is_unknown_only_if_rccl_would_load_it(tmp_path):
    algorithm = alone(tb(*[IDLE] * 65))
    assert check(tmp_path, algorithm).verdict == "proved"
    assert check(tmp_path, unlabelled(algorithm)).verdict == "unknown"


def round_trip(first, last, **attributes):
    """Gpu 1 hands a message of gpu 0 straight back, to another block."""
    there = [tb(step("s", first, cnt=2), send=1), tb(step("r", last, cnt=2), recv=1)]
    return algo("custom", 4, [there, [tb(step("rcs", "s0", cnt=2), send=0, recv=0)]], **attributes)


@pytest.mark.parametrize(
    ("algorithm", "verdict"),
    [
        (round_trip("s0", "s1", proto="LL"), "unknown"),
        (round_trip("s1", "s0", proto="LL128"), "unknown"),
        (round_trip("s0", "s0", proto="LL"), "proved"),
        (round_trip("s0", "s2", proto="LL"), "proved"),
        (round_trip("s0", "o1", proto="LL"), "proved"),
        (round_trip("s0", "s1", maxBytes=2**16), "proved"),
        (round_trip("s0", "s1", maxBytes=2**16 + 4), "unknown"),
        (round_trip("s1", "s0", maxBytes=0), "unknown"),
    ],
    ids=range(8),
)
def test_a_message_that_comes_back_shifted_may_overtake_its_own_end(tmp_path, algorithm, verdict):
    claim = check(tmp_path, algorithm).claim("race-free")
    assert claim.verdict == verdict
    assert ("may get the start of a message" in claim.reason) == (verdict == "unknown")


@pytest.mark.parametrize(
    ("first", "then", "verdict"),
    [("rcs", "r", "unknown"), ("rcs", "rrs", "unknown"), ("rrs", "rrs", "proved")],
)
def test_the_same_holds_of_a_gpu_that_a_message_passes_twice(tmp_path, first, then, verdict):
    onward = {"send": 0} if then == "rrs" else {}
    gpus = [
        [
            tb(
                step("s", "s0", cnt=2),
                *[step("r", "o0", cnt=2)] * len(onward),
                send=1,
                recv=1 if onward else -1,
            )
        ],
        [
            tb(step(first, "s0", cnt=2), recv=0, send=2),
            tb(step(then, "s1", cnt=2), recv=2, **onward),
        ],
        [tb(step("rcs", "s0", cnt=2), recv=1, send=1)],
    ]
    report = check(tmp_path, algo("custom", 4, gpus, proto="LL"))
    assert report.claim("race-free").verdict == verdict


def test_a_message_that_comes_back_is_found_after_steps_that_send_none(tmp_path):
    there = [tb(IDLE, step("s", "s0", cnt=2), send=1), tb(step("r", "s1", cnt=2), recv=1)]
    back = [tb(step("rcs", "s0", cnt=2), send=0, recv=0)]
    report = check(tmp_path, algo("custom", 4, [there, back], proto="LL"))
    assert report.claim("race-free").verdict == "unknown"
