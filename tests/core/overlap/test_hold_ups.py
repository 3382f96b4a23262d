"""The pass names each doubt that cost it overlap, and no other."""

import logging
import operator

import pytest
import torch

from schedproof import checked, snapshot, verify
from schedproof.core.overlap import AutoOverlapPass, HoldUp, Obstacle, PassConfig
from schedproof.frontends.tracing import trace_ranks
from tests.support.fx import aten, c10d, graph, node, order, reduce, reduce_in_place, wait

WORK = (aten.neg.default, "%z")
CONFIG = PassConfig(max_memory_growth=None)


def mystery(*args):
    return args[0]


def held_back(module):
    before, overlap = snapshot(module), AutoOverlapPass()
    overlap.run(module, CONFIG)
    assert verify(module, against=before).verdict == "proved"
    return [(each.obstacle, each.collectives, each.nodes) for each in overlap.held_back]


def rows(start, stop):
    return (aten.slice.Tensor, "%x", 0, start, stop)


def trained():
    return {"x": torch.ones(4, 4), "z": torch.ones(2, 4, requires_grad=True)}


TRANSFER = {"y": reduce("%x"), "w": wait("%y")}
CASES = {
    "an unknown operator above the launch": (
        lambda: graph(m=(mystery, "%z"), **TRANSFER, returns="m"),
        [(Obstacle.UNKNOWN_OPERATOR, ("y",), ("m", "y"))],
    ),
    "an unknown operator below the wait": (
        lambda: graph(**TRANSFER, m=(mystery, "%z"), returns="m"),
        [(Obstacle.UNKNOWN_OPERATOR, ("y",), ("w", "m"))],
    ),
    "inputs with no meta": (
        lambda: graph(y=reduce_in_place("%x"), w=wait("%y"), a=WORK, meta=False),
        [(Obstacle.SHARED_INPUTS, ("y",), ("w", "a"))],
    ),
    "a result that may be an alias": (
        lambda: graph(
            t=(aten.t.default, "%x"),
            c=(aten.reshape.default, "%t", [16]),
            y=reduce_in_place("%c"),
            w=wait("%y"),
            a=(aten.neg.default, "%x"),
        ),
        [(Obstacle.WIDENING, ("y",), ("w", "a"))],
    ),
    "a view that autograd may save": (
        lambda: graph(
            inputs=trained(),
            u=rows(0, 2),
            v=rows(2, 4),
            a=(aten.mul.Tensor, "%u", "%z"),
            y=reduce_in_place("%v"),
            w=wait("%y"),
        ),
        [(Obstacle.AUTOGRAD, ("y",), ("a", "y"))],
    ),
    "no doubt": (lambda: graph(**TRANSFER, a=WORK), []),
    "a sure conflict": (lambda: graph(**TRANSFER, a=(aten.neg_.default, "%x")), []),
    "a doubt that costs nothing": (
        lambda: graph(m=(mystery, "%x"), y=reduce("%m"), w=wait("%y")),
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_held_the_pass_back(case):
    make, expected = CASES[case]
    assert held_back(make()) == expected


def test_a_mode_between_the_work_and_the_launch_is_named():
    module = graph(a=WORK, off=(torch._C._set_grad_enabled, False), **TRANSFER)
    [(obstacle, collectives, nodes)] = held_back(module)
    assert (obstacle, collectives, "off" in nodes) == (Obstacle.MODE, ("y",), True)


def test_one_doubt_lists_every_collective_that_it_held():
    module = graph(
        m=(mystery, "%z"), **TRANSFER, n=(mystery, "%z"), y2=reduce("%w"), w2=wait("%y2")
    )
    overlap = AutoOverlapPass()
    overlap.run(module, PassConfig(cost=lambda node: 5))
    assert [each.collectives for each in overlap.held_back] == [("y", "y2")]


def test_a_graph_that_cannot_be_modelled_is_left_alone():
    module = graph(s=(aten.set_.source_Tensor, "%z", "%x"), **TRANSFER, a=(aten.ones.default, [9]))
    overlap = AutoOverlapPass()
    overlap.run(module, CONFIG)
    overlap._move_wait_later(module, node(module, "w"))
    [hold_up] = overlap.held_back
    assert (order(module), hold_up.obstacle, hold_up.nodes) == ("s y w a", "unmodelled", ("s",))
    assert str(hold_up).startswith("nothing was moved because of s: aten.set_.source_Tensor cannot")


def test_work_still_moves_around_a_batch():
    module = graph(
        inputs={name: torch.ones(4, 4) for name in ("x", "z", "u")},
        b=(c10d.batch_p2p_ops.default, ["isend"], [1], [0], ["%u"], "0"),
        s=(operator.getitem, "%b", 0),
        done=wait("%s"),
        **TRANSFER,
        a=WORK,
    )
    before, overlap = snapshot(module), AutoOverlapPass()
    overlap.run(module, PassConfig(True, lambda node: 10 if node.name == "y" else 5, None))
    assert order(module).endswith(("a w", "a w done", "a done w"))
    assert verify(module, against=before).verdict == "proved"
    [hold_up] = overlap.held_back
    assert hold_up.reason.startswith("a batch of sends and receives, which the pass never moves")


def test_a_hold_up_says_where_and_what_to_do():
    module, overlap = graph(m=(mystery, "%z"), **TRANSFER, returns="m"), AutoOverlapPass()
    node(module, "m").stack_trace = 'File "model.py", line 7, in forward'
    overlap.run(module, CONFIG)
    [hold_up] = overlap.held_back
    assert (type(hold_up), hold_up.where) == (HoldUp, {"m": "model.py:7"})
    assert str(hold_up) == (
        "y lost overlap, since y stays below m (model.py:7): their order depends on "
        f"{__name__}.mystery, whose effects are not known; "
        "state them with schedproof.declare_effects"
    )


@pytest.mark.parametrize("method", ["run", "reorder"])
def test_each_run_forgets_the_one_before(method):
    overlap = AutoOverlapPass()
    overlap.run(graph(m=(mystery, "%z"), **TRANSFER, returns="m"), CONFIG)
    getattr(overlap, method)(graph(**TRANSFER), PassConfig(enable_overlap=False))
    assert overlap.held_back == ()


def test_a_checked_pass_has_them_in_its_notes():
    overlap = AutoOverlapPass()
    gate = checked(overlap)
    gate(graph(m=(mystery, "%z"), **TRANSFER, returns="m"))
    assert gate.report.notes == [str(overlap.gain), str(overlap.held_back[0])]


@torch.library.custom_op("hold_ups::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


def test_the_back_end_logs_them(caplog):
    def step(x, z):
        return double(z @ z), c10d.wait_tensor(c10d.all_reduce(x, "sum", "0"))

    def build(rank):
        torch.compile(step, backend="schedproof")(torch.ones(2), torch.ones(64, 64))
        return graph()

    with caplog.at_level(logging.WARNING, logger="schedproof"):
        trace_ranks(build, 1)
    [message] = [record.getMessage() for record in caplog.records if record.name == "schedproof"]
    assert "all_reduce lost overlap" in message
    assert "hold_ups.double.default, whose effects are not known" in message
