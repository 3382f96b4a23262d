"""What the runtime's parser makes of `nop` and `re`."""

import random
from collections import Counter

import pytest

from schedproof.specs.errors import InputError
from tests.support.msccl import algo, check, read, simulate, step, tb, transfers, xml

WAIT = step("nop", dep=(1, 0))


def add(source, destination="i0", **fields):
    return step("re", source, destination, **fields)


def loaded(folder, *steps):
    return read(folder, algo("custom", 4, [[tb(*steps)]]))


def late_operand(*last):
    """A reduce in which gpu 0 means to add gpu 2's chunk only after it has come."""
    root = [
        tb(step("r", "s0"), add("s0"), WAIT, *last, recv=1),
        tb(step("r", "s1", hasdep=1), recv=2),
    ]
    gpus = [root, *[[tb(step("s"), send=0)]] * 2]
    return xml(algo("reduce", 1, gpus, inplace=1, outofplace=0)).replace(
        's_chunks="1', 's_chunks="3'
    )


def test_a_sum_runs_ahead_of_a_wait_in_its_middle(tmp_path):
    report = check(tmp_path, late_operand(add("s1"), step("cpy", "i0", "s2", dep=(1, 0))))
    (finding,) = report.findings
    assert finding.message == "gpu0.tb1.step0 writes gpu0.s[1:2] while gpu0.tb0.step3 reads it"
    assert report.notes[0] == (
        "line 7: the runtime fuses this re into one sum with the re at line 5, so it runs ahead of "
        "the wait of the nop at line 6; a depid of its own would keep it apart"
    )
    assert finding.hint.endswith(": set depid=1 deps=0 on gpu0.tb0.step3")
    mended = check(tmp_path, late_operand(add("s1", dep=(1, 0))))
    assert (mended.verdict, mended.notes, mended.warnings) == ("proved", [], [])


@pytest.mark.parametrize(
    ("first", "second", "fused"),
    [
        (add("s0"), add("s1"), True),
        (add("s0"), add("s1", hasdep=1), True),
        (add("s0", dep=(1, 0)), add("s1"), True),
        (add("s0", hasdep=1), add("s1"), False),
        (add("s0"), add("s1", dep=(1, 0)), False),
        (add("s0"), add("o1"), False),
        (add("s0"), add("s1", "i1"), False),
        (add("s0"), add("s1", "o0"), False),
        (step("cpy", "s0", "i0"), add("s1"), False),
        (add("s0"), step("cpy", "s1", "i0"), False),
        (step("cpy", "s0", "i0"), step("cpy", "s1", "i0"), False),
    ],
)
def test_only_the_next_operand_of_the_same_sum_is_fused(tmp_path, first, second, fused):
    steps = list(loaded(tmp_path, first, step("nop"), second).steps())
    assert [each.position for each in steps] == ([0, 2, 1] if fused else [0, 1, 2])
    assert [each.fused for each in steps] == [fused, False, False]


def test_only_a_blocks_sixteenth_re_ends_its_sum(tmp_path):
    steps = list(loaded(tmp_path, add("s0"), step("cpy"), *[add("s1")] * 38).steps())
    assert [each.position for each in steps if not each.fused] == [0, 1, 16, 39]


@pytest.mark.parametrize(
    ("steps", "numbers"),
    [
        ([WAIT, WAIT, add("s0", dep=(1, 0)), add("s1"), step("cpy")], [2, 3, 4]),
        ([add("s0"), WAIT, add("s1"), step("cpy", dep=(1, 0))], [0, 1, 3]),
        ([add("s0"), add("s1", cnt=0), step("cpy")], [0, 0, 1]),
    ],
)
def test_steps_are_numbered_as_the_kernel_counts(tmp_path, steps, numbers):
    algorithm = loaded(tmp_path, *steps)
    assert [each.number for each in algorithm.steps() if each.type != "nop"] == numbers


@pytest.mark.parametrize(
    ("steps", "remarks"),
    [
        ([WAIT, add("s0", dep=(1, 0)), add("s1"), WAIT, step("cpy", dep=(1, 0))], []),
        ([add("s0"), step("nop"), add("s1"), step("nop")], []),
        ([add("i0"), add("i1")], []),
        ([add("i1"), add("i0")], [(5, "so it reads what was there before that sum")]),
        ([add("s0"), add("s1", cnt=2)], [(5, "line 4, and the whole sum takes its cnt=2")]),
        ([step("cpy"), WAIT], [(5, "drops this nop's wait, as no step takes it up")]),
        ([add("s0"), add("s1"), WAIT, add("s2")], [(7, "keep it apart"), (6, "takes it up")]),
    ],
)
def test_each_departure_from_the_file_is_remarked_on(tmp_path, steps, remarks):
    departures = loaded(tmp_path, *steps).departures
    for (line, text), (expected, end) in zip(departures, remarks, strict=True):
        assert (line, text[-len(end) :]) == (expected, end)


@pytest.mark.parametrize(("nops", "last"), [(6, "line 10: the"), (8, "in 2 more places")])
def test_a_wait_at_a_blocks_end_stops_nothing(tmp_path, nops, last):
    report = check(tmp_path, algo("allreduce", 1, [[tb(step("cpy", "i0", "o0"), *[WAIT] * nops)]]))
    assert (report.verdict, len(report.notes)) == ("proved", min(nops, 7))
    assert last in report.notes[-1]


def test_the_count_of_a_sums_last_step_may_not_take_an_earlier_one_out_of_its_buffer(tmp_path):
    with pytest.raises(InputError, match=r"line 4: srcoff and the cnt of the last re .* s\[3:5\]"):
        loaded(tmp_path, add("s3"), add("s0", cnt=2))


def test_a_sum_reads_its_own_destination_as_it_was_before(tmp_path):
    steps = step("cpy", "i0", "o1"), add("o1", "o0"), add("o0", "o0")
    there = [tb(step("r", "o0"), *steps, recv=1)]
    (finding,) = check(tmp_path, algo("allreduce", 2, [there, [tb(step("s"), send=0)]])).findings
    assert finding.witness[1].endswith("with gpu0.i[0] + gpu1.i[0] more than once")


def scattered_sums(rng):
    """An allreduce of two chunks on one gpu, with steps that leave the result alone or do not."""

    def draw(other):
        wait = rng.choice([(-1, -1), (-1, -1), (other, rng.randrange(4))])
        if rng.random() < 0.3:
            return step("nop", dep=wait)
        cnt = rng.choice([0, 1, 1, 1, 1, 2])
        places = (f"{rng.choice(each)}{rng.randrange(3 - max(cnt, 1))}" for each in ("ssi", "ssso"))
        return add(*places, cnt=cnt, dep=wait, hasdep=int(rng.random() < 0.4))

    blocks = [[draw(1 - own) for _ in range(rng.randint(1, 5))] for own in range(2)]
    blocks[0].insert(0, step("cpy", "i0", "o0", cnt=2, hasdep=1))
    for steps in blocks:  # only what the runtime loads
        for transfer in transfers(steps):
            if transfer["waits"] and transfer["first"]["depid"] < 0:
                return scattered_sums(rng)
    return algo("allreduce", 2, [[tb(*steps) for steps in blocks]])


@pytest.mark.usefixtures("no_copies")
def test_sums_and_waits_get_the_verdict_of_a_kernel_that_runs_transfers(tmp_path):
    rng, seen = random.Random(0), Counter()
    for number in range(400):
        algorithm = scattered_sums(rng)
        try:
            report = check(tmp_path, algorithm)
        except InputError:  # a fused count leaves the buffer
            continue
        faults = simulate(algorithm, False, number)
        assert {f.code for f in report.findings} == faults, f"{xml(algorithm)}\n{report}"
        assert report.verdict == ("refuted" if faults else "proved")
        seen.update(faults or ["proved"])
        seen["fused"] += "fuses" in str(report)
    assert len(seen) == 5
    assert min(seen.values()) >= 5, seen
