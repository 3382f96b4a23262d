"""Which uses of two threads a hand-off orders."""

import pytest

from tests.support.traces import BARRIER, HOST, MAIN, outcome


def threads(text, stream):
    """`@7` turns to thread 7, `+a` hands off, `-a` takes that over, and `w` writes one tensor."""

    def program(s):
        s.call(BARRIER)
        x, handoffs = s.tensor(), {}
        for sign, *name in text.split():
            match sign:
                case "@":
                    s.thread(int(*name))
                case "+":
                    handoffs[name[0]] = s.hand_off()
                case "-":
                    s.take_over(handoffs[name[0]])
                case "w":
                    s.write(x, stream)

    return outcome(program, 1)


@pytest.mark.parametrize("stream", [HOST, MAIN])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("w +a @7 -a w", "proved"),
        ("w +a @7 -a @0 @7 w", "proved"),
        ("+a w +b @7 -b -a w", "proved"),
        ("w @7", "proved"),
        ("+a w @7 -a w", "unknown"),
        ("+a @7 -a +b @8 -b w @9 -b w", "unknown"),
    ],
)
def test_only_a_chain_of_handoffs_orders_two_uses(text, expected, stream):
    assert threads(text, stream) == expected
