"""`+` and `*` on what may be a list of tensors."""

import pytest
import torch
from torch import fx

from schedproof import verify
from schedproof.specs.fx.effects import OPAQUE, Effects, Result
from schedproof.specs.fx.lists import PossibleLists
from schedproof.specs.fx.records import SCALAR, Layer, NodeRecord, Ref
from tests.support.runs import judged, moved, reason


def listed(x):
    return [x]


fx.wrap("listed")

JOINED = {
    "two lists": lambda xs: (xs + xs)[0],
    "a repeated list": lambda xs: (xs * 2)[1],
    "a list on the right": lambda xs: (2 * xs)[1],
    "a slice of a list": lambda xs: (xs[:1] * 2)[0],
    "a list that is joined twice": lambda xs: (xs * 2 * 2)[0],
    "a list that an unknown function returns": lambda xs: (listed(xs[0]) * 2)[0],
}


@pytest.mark.parametrize("case", JOINED)
def test_a_write_to_an_item_of_a_joined_list_reaches_the_input(case):
    def step(xs):
        JOINED[case](xs).add_(1)
        return xs[0].sum()

    module = fx.symbolic_trace(step)
    report, differs = judged(module, "add_", below="sum_1", inputs=lambda: ([torch.ones(2)],))
    assert (report.verdict, differs) == ("unknown", True)


def test_the_reason_says_how_to_show_that_it_is_a_tensor():
    def step(xs):
        torch._foreach_add_(xs * 2, 1)
        return torch.cat(xs)

    module = fx.symbolic_trace(step)
    inputs = lambda: ([torch.ones(2)],)  # noqa: E731
    report, differs = judged(module, "_foreach_add_", below="cat", inputs=inputs)
    assert differs
    assert "whether mul is a tensor or a list; annotate" in reason(report)


def annotated(x: torch.Tensor):
    return (x + x)[0].add_(1), x[0].sum()


TENSORS = {
    "an annotation": annotated,
    "a method of the operand": lambda x: ((x + x)[0].add_(1), x.sum()),
    "a method of the result": lambda x: ((x * 2).add_(1), x[0].sum()),
    "a function of the operand": lambda x: (torch.relu(x), (x + x)[0].add_(1), x[0].sum()),
    "a difference": lambda x: (x - 1, (x + x)[0].add_(1), x[0].sum()),
    "a number that is added": lambda x: ((x + 1)[0].add_(1), x[0].sum()),
    "a factor that is no integer": lambda x: ((x * 0.5)[0].add_(1), x[0].sum()),
    "an operator's result": lambda x: ((torch.cat(x) * 2)[0].add_(1), x[0].sum()),
}


@pytest.mark.parametrize("evidence", TENSORS)
def test_a_sum_of_what_is_shown_to_be_a_tensor_is_new_memory(evidence):
    module = fx.symbolic_trace(TENSORS[evidence])
    assert verify(moved(module, "add_", below="sum_1"), against=module).verdict == "proved"


def call(name, target, *inputs, kind="call_function", **fields):
    return NodeRecord(name, kind, target, tuple(map(Ref, inputs)), inputs=inputs, **fields)


def may_join(source, effects, *users, target="_operator.mul", meta=None):
    """Whether twice the result of `source` may be a list. So may `xs`, and `t` is a tensor."""
    inputs = [call(name, name, kind="placeholder", is_tensor=name == "t") for name in ("xs", "t")]
    join = NodeRecord("j", "call_function", target, (Ref("y"), 2), inputs=("y",), meta=meta)
    lists = PossibleLists([*inputs, source, join, *users])
    lists.add(source, effects)
    return lists.may_join(join)


Y = call("y", "f", "xs")


@pytest.mark.parametrize(
    ("source", "effects", "expected"),
    [
        (Y, Effects(), False),
        (Y, OPAQUE, True),
        (Y._replace(is_tensor=True), OPAQUE, False),
        (Y, Effects(declared=True), True),
        (Y._replace(bodies=((),)), Effects(), True),
        (Y, Effects(Result.ITEM), True),
        (call("y", "f", "t", "xs"), Effects(Result.ITEM), False),
    ],
)
def test_which_results_may_be_lists(source, effects, expected):
    assert may_join(source, effects) == expected


def test_another_operator_or_a_traced_result_joins_nothing():
    assert not may_join(Y, OPAQUE, target="_operator.floordiv")
    assert not may_join(Y, OPAQUE, meta=SCALAR)


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        (call("u", "torch.sum", "y"), False),
        (call("u", "m", "y", kind="call_module", layer=Layer()), False),
        (call("u", "m", "y", kind="call_module", layer=Layer(many=True)), True),
        (call("u", "m", "y", kind="call_module", layer=Layer(aliases=True)), True),
        (call("u", "m", "y", kind="call_module"), True),
    ],
)
def test_only_a_user_that_would_refuse_a_list_shows_a_tensor(user, expected):
    assert may_join(Y, OPAQUE, user) == expected
