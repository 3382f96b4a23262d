"""Which uses of an event or a queue leave the pairing of threads to timing."""

import pytest

from schedproof.specs.recording import events as e
from tests.support.traces import BARRIER, HOST, checked


def report_of(text):
    """`@7` turns to thread 7, `+a` hands off, `-a` takes that over, and `w` writes a new tensor."""

    def program(s):
        s.call(BARRIER)
        handoffs = {}
        for word in text.split():
            match word[0], word[1:]:
                case "@", thread:
                    s.thread(int(thread))
                case "+", name:
                    handoffs[name] = s.hand_off()
                case "-", name:
                    s.take_over(handoffs[name])
                case "w", "":
                    s.write(s.tensor(memory=None), HOST)
                case _:
                    s.events.append(e.Signalled(1, word, s.site(5)))

    return checked(program, 1)


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("put @7 put @8 get w", "queue"),
        ("put put @7 get w @8 get", "queue"),
        ("put @7 put @8 get +a @9 -a w", "queue"),
        ("set @7 wait w @8 set", "threading.Event"),
        ("set @7 clear set wait w", "threading.Event"),
        ("set clear @7 set @0 wait w", "threading.Event"),
        ("set clear set @7 wait w", "threading.Event"),
    ],
)
def test_a_run_that_depends_on_who_came_first_is_unknown(text, shared):
    assert report_of(text).claim("race-free").reason == (
        f"threads of rank 0 share one {shared}, and timing decides which comes first: at train.py:5"
    )


@pytest.mark.parametrize(
    "text",
    [
        "put put @7 get get w",
        "put +a @7 -a put @8 get w",
        "put @7 put @8 w get",
        "put @7 put @8 get @0 w",
        "set +a @7 wait -a w @8 wait -a w",
        "set +a @7 wait -a clear +b @0 -b set +c @7 wait -c w",
    ],
)
def test_uses_in_one_order_are_proved_and_so_are_those_that_nothing_follows(text):
    assert report_of(text).verdict == "proved"


@pytest.mark.parametrize(("text", "assumed"), [("w", False), ("@7 w", True)])
def test_a_run_with_threads_names_the_rivalries_that_are_not_seen(text, assumed):
    assumptions = report_of(text).assumptions
    assert any("which thread is first at a lock" in each for each in assumptions) == assumed
