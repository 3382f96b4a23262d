"""The programs that stand in for the two sides of a rewrite."""

import pytest
from msgspec.structs import replace

from schedproof.specs.ranks.program import Listed, Return, Wait
from schedproof.specs.ranks.shared import with_transfers_ended, without_transfers
from schedproof.specs.ranks.transports import GLOO, NCCL
from schedproof.specs.ranks.works import under
from tests.support.programs import all_reduce, allocate, op, program

P, END = all_reduce("p", "x"), op("end", kind=Return)
WAIT = op("w", kind=Wait, awaits=["p"])


def test_without_transfers_a_launch_does_the_work_and_nothing_awaits_it():
    user = op("b", after=["p"])
    waiting = replace(user, awaits=["p"], finds=[Listed("p", doubt="?")])
    launch = replace(P, stream="s", needs=["a"])
    plain = without_transfers(program(launch, WAIT, waiting, END, opaque=["b"]))
    assert plain.instructions == [op("p", "s", needs=["a"], writes=["x"]), op("w"), user, END]
    assert not plain.opaque


@pytest.mark.parametrize(
    ("transports", "needs"),
    [([NCCL], []), ([GLOO, NCCL], ["q's transfer"]), ([NCCL, GLOO], ["q's transfer"])],
)
def test_the_return_needs_a_transfer_that_any_transport_leaves_in_flight(transports, needs):
    batch = [replace(each, batch="both") for each in (P, all_reduce("q", "y"))]
    old = program(*batch, replace(WAIT, awaits=["p", "q"]), END)
    ended = with_transfers_ended(program(*batch, WAIT, END), old, transports)
    assert ended.instructions[-1].needs == needs


def test_the_copies_of_a_wait_leave_an_allocation_in_its_place():
    call = P.call._replace(collective=GLOO.copied_by_waits[0], payloads=P.call.payloads * 2)
    instructions = under(program(allocate("x"), replace(P, call=call), WAIT), GLOO).instructions
    assert instructions[0] == allocate("x")
    assert [each.name for each in instructions[1:]] == ["p", "w", "p's copies", "p's last copy"]
