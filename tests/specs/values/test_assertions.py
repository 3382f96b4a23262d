"""An assertion has no result, and is not dead code. Each engine must see that."""

import pytest
import torch

import schedproof
from tests.support.rewrite_search import same_values
from tests.support.values import aten, compared, said, traced
from tests.support.written import rewritten


def asserting(*limits):
    def function(x):
        for limit in limits:
            aten._assert_async.msg(x.sum() > limit, "too small")
        return x + 1

    return traced(function)


@pytest.mark.parametrize("engine", ["graph", "z3"])
def test_both_graphs_must_assert_the_same_in_any_order(engine):
    with pytest.raises(RuntimeError, match="too small"):
        asserting(0)(torch.zeros(4, 4))
    before = asserting(0, 1)
    verdicts = [
        same_values(asserting(*limits), before, engine).verdict
        for limits in [(1, 0), (0, 1, 0), (0,), (0, 2), (0, 1, 2)]
    ]
    assert verdicts == ["proved", "proved", "unknown", "unknown", "unknown"]


def test_the_reason_names_the_assertion_and_its_side():
    assert same_values(asserting(), asserting(0), "graph").reason == (
        "only the baseline asserts what _assert_async does, of the same values"
    )


def test_an_assertion_may_go_only_if_it_is_seen_to_hold():
    def dropped(operator, *args, **kwargs):
        after, before = traced(lambda x: x + 1), traced(lambda x: x + 1)
        x, *_, output = before.graph.nodes
        with before.graph.inserting_before(output):
            before.graph.call_function(operator, args or (x,), kwargs)
        return same_values(after, before, "graph").verdict

    holds = {"size": [4, 4], "stride": [4, 1], "dtype": torch.float32}
    fails = {"size": [4], "stride": [1, 4], "dtype": torch.half}
    holds |= {"device": torch.device("cpu"), "layout": torch.strided}
    fails |= {"device": torch.device("cuda"), "layout": torch.sparse_coo}
    metadata = aten._assert_tensor_metadata.default
    assert dropped(metadata, **holds) == "proved"
    assert {dropped(metadata, **{key: value}) for key, value in fails.items()} == {"unknown"}
    assert dropped(aten._assert_scalar.default, True, "no") == "proved"
    assert dropped(aten._assert_scalar.default, False, "no") == "unknown"


def test_a_dead_cond_that_asserts_must_stay():
    def with_cond(branch):
        def function(x):
            torch.ops.higher_order.cond(x.sum() > 0, branch, branch, (x,))
            return x + 1

        return compared(function, lambda x: x + 1).verdict

    assert with_cond(lambda x: (x * 2,)) == "proved"
    assert with_cond(lambda x: [aten._assert_async(x.sum() > 1), (x * 2,)][1]) == "unknown"


def test_a_declared_operator_that_returns_nothing_must_stay():
    with torch.library._scoped_library("audit", "FRAGMENT") as library:
        library.define("finite(Tensor x) -> ()")
        library.impl("finite", lambda x: None, "Meta")
        operator = torch.ops.audit.finite.default
        schedproof.declare_effects(operator)
        report = compared(lambda x: [operator(x), x + 1][1], lambda x: x + 1)
    assert said(report).startswith("unknown: only the baseline asserts what finite does")


@pytest.mark.parametrize(
    ("schema", "writes"), [("(Tensor x) -> Tensor", []), ("(Tensor(a!) x) -> ()", ["x"])]
)
def test_a_declared_operator_that_returns_or_writes_something_may_be_dead(schema, writes):
    with torch.library._scoped_library("audit", "FRAGMENT") as library:
        library.define(f"{(name := f'writes_{len(writes)}')}{schema}")
        operator = getattr(torch.ops.audit, name).default
        schedproof.declare_effects(operator, writes=writes)
        report = rewritten(lambda x: [operator(x.clone()), x.clone()][1], lambda x: x.clone())
    assert said(report) == "proved"
