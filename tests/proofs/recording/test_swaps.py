"""The warning `swapped-messages`."""

import pytest

from schedproof.writers.codes import CODES
from tests.support.traces import BARRIER, all_reduce, checked, receive, send


def warnings(program):
    report = checked(program)
    assert report.verdict == "proved"
    return report.warnings


def labelled(*names, sizes=(4, 4, 4, 4)):
    def program(s):
        for name, size in zip(names[s.rank], sizes, strict=False):
            s.call(all_reduce(size=size), labels=(("log.name", name),), at=10)

    return program


def test_labels_that_swap_give_one_warning_with_both():
    [warning] = warnings(labelled("abab", "baba"))
    assert warning.code in CODES
    assert "log.name is 'b' on rank 0 and 'a' on rank 1" in warning.message
    assert warning.where == {f"rank {r}'s all_reduce": "/home/train.py:10" for r in (0, 1)}


@pytest.mark.parametrize(
    "program",
    [
        labelled("ab", "ab"),
        labelled("aa", "bb"),
        labelled("ab", "cd"),
        labelled("ab", "bc"),
        labelled("ab", "ba", sizes=(4, 8)),
    ],
)
def test_labels_that_only_differ_give_none(program):
    assert warnings(program) == []


def test_barriers_that_swap_give_none():
    def program(s):
        for name in ("ab", "ba")[s.rank]:
            s.call(BARRIER, labels=(("log.name", name),), at=10)

    assert warnings(program) == []


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(
    ("used", "count"), [((False, True), 0), ((True, False), 1), ((False, False), 0)]
)
def test_a_gradient_and_an_activation_that_swap(used, count, copied):
    def through_a_copy(s, x):
        if not copied:
            return x
        s.run("clone", reads=[x], writes=[copy := s.tensor()])
        return copy

    def program(s):
        for backward in used if s.rank else (False, True):
            x = s.tensor()
            if s.rank:
                s.call(receive(0, x))
                s.read(x := through_a_copy(s, x), backward=backward)
                s.read(x, backward=not backward)
            else:
                s.write(x, backward=backward)
                s.call(send(1, through_a_copy(s, x)))

    found = warnings(program)
    assert len(found) == count
    assert all("computes in a backward pass is first used in a forward" in x.message for x in found)


def test_two_kinds_of_message_that_keep_changing_places_give_one_warning():
    def program(s):
        for backward in (False, True) * 2:
            x = s.tensor()
            if s.rank:
                s.call(receive(0, x), at=20 + backward)
                s.read(x, backward=not backward)
            else:
                s.write(x, backward=backward)
                s.call(send(1, x), at=10 + backward)

    assert len(warnings(program)) == 1
