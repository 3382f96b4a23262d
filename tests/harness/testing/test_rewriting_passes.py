"""`check_pass` on passes that add and remove nodes."""

import pytest
import torch

from schedproof import NotProvedError, check_pass
from schedproof.specs.fx.groups import recorded_groups
from schedproof.strategies import fx_graphs, fx_rewrites
from schedproof.strategies.rewrites.drawing import IdiomUse, written
from schedproof.testing.reproducer.program import ReproducerScript
from schedproof.testing.reproducer.schedules import building

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
OPTIONS = {"same_nodes": False, "engine": "graph", "max_examples": 30, "seed": 0}


def copy_each_product(module):
    for node in module.graph.find_nodes(op="call_function", target=aten.mm.default):
        with module.graph.inserting_after(node):
            copy = module.graph.call_function(aten.clone.default, (node,))
        copy.meta["val"] = node.meta["val"].clone()
        node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)


def skip_all_reduces(module):
    for launch in module.graph.find_nodes(op="call_function", target=c10d.all_reduce.default):
        for node in (*launch.users, launch):
            node.replace_all_uses_with(launch.args[0])
            module.graph.erase_node(node)


def forget_the_last_ranks_copies(modules):
    graph = modules[-1].graph
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        if not node.kwargs:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def test_a_sound_rewrite_passes_only_if_nodes_may_differ():
    assert check_pass(copy_each_product, fx_graphs(plain=True), **OPTIONS).changed
    with pytest.raises(AssertionError, match="permutation"):
        check_pass(copy_each_product, fx_graphs(plain=True), **OPTIONS | {"same_nodes": True})


@pytest.mark.parametrize(
    ("some_pass", "strategy", "most_nodes"),
    [
        (skip_all_reduces, fx_graphs(plain=True, max_steps=4, groups=["0"]), 4),
        pytest.param(
            forget_the_last_ranks_copies,
            fx_rewrites(spoiled=False).map(lambda drawn: drawn.before),
            20,
            marks=pytest.mark.nightly,
        ),
    ],
    ids=["one rank", "all ranks"],
)
def test_a_changed_value_is_shrunk_and_reproduced(some_pass, strategy, most_nodes):
    with pytest.raises(AssertionError) as failure:
        check_pass(some_pass, strategy, **OPTIONS | {"max_examples": 200})
    assert "changed-value" in {finding.code for finding in failure.value.report.findings}
    assert failure.value.program.count(" = node(") <= most_nodes
    with pytest.raises(NotProvedError) as again:
        exec(failure.value.program, {"__name__": "program"})
    assert str(again.value.report) == str(failure.value.report)


def test_the_program_keeps_each_ranks_record_of_its_groups():
    program, scope = ReproducerScript(), {}
    exec(program.text(building(program, written([IdiomUse("broadcast", "root")]).after)), scope)
    assert recorded_groups(scope["build"](), None) == [{"0": (0, 1)}] * 2
