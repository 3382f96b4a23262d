"""Hypothesis strategies for FX graphs, and for edits of them.

A graph is drawn as a list of steps. Every list is a valid program, so dropping or simplifying a
step, which is how Hypothesis shrinks, gives a valid graph again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from hypothesis import strategies as st
from torch import fx

from schedproof.specs.errors import InputError
from schedproof.specs.fx.snapshot import snapshot_graph
from schedproof.strategies.graph_builder import KINDS, SIDE, WRITES, Addition, Builder

_c10d = torch.ops._c10d_functional
MUTATIONS = ("move", "drop-wait", "change-constant", "lose-node", "add-node", "hide-operator")


def fx_graphs(
    *,
    min_steps: int = 1,
    max_steps: int = 12,
    groups: Sequence[str] = ("0", "1"),
    group_size: int = 2,
    meta: bool = True,
    plain: bool = False,
) -> st.SearchStrategy[fx.GraphModule]:
    """Safe graphs of matmuls, views, writes in place, random draws and collectives on `groups`.

    Each runs on `fx_inputs(graph)` where process groups of those names, each of `group_size` ranks,
    exist. Every rank may run the same graph. Nodes carry fake tensors in `meta["val"]`, as traced
    ones do. With `meta=False` only inputs that share memory do, since nothing else can say so.

    `plain=True` keeps to what any pass should take: no writes, no coalesced collective, no
    broadcast, and each wait directly on its launch.
    """
    if not 1 <= min_steps <= max_steps:
        raise InputError(
            f"fx_graphs needs 1 <= min_steps <= max_steps, not {min_steps} and {max_steps}"
        )
    if isinstance(groups, str) or not groups or group_size < 1:
        raise InputError("fx_graphs needs a list of group names, and a group_size of 1 or more")

    def build(program: list[Addition], sharing: int) -> fx.GraphModule:
        builder = Builder(groups, group_size, shared_inputs=sharing == 3, plain=plain)
        return builder.module(program, meta=meta)

    picks = st.integers(0, 7)
    kinds = [kind for kind in KINDS if not (plain and kind in WRITES)]
    steps = st.builds(Addition, st.sampled_from(kinds), picks, picks, st.integers(0, 25))
    return st.builds(
        build, st.lists(steps, min_size=min_steps, max_size=max_steps), st.integers(0, 3)
    )


def fx_inputs(module: fx.GraphModule, *, seed: int = 0) -> list[torch.Tensor]:
    """New random inputs for a graph from `fx_graphs`, which overlap where its inputs do."""
    generator = torch.Generator().manual_seed(seed)
    storages: dict[torch.UntypedStorage, torch.Tensor] = {}
    inputs = []
    for node in module.graph.find_nodes(op="placeholder"):
        like = node.meta.get("val", torch.empty(SIDE, SIDE))
        storage = like.untyped_storage()
        if storage not in storages:
            storages[storage] = torch.randn(len(storage) // like.itemsize, generator=generator)
        inputs.append(
            storages[storage].as_strided(like.shape, like.stride(), like.storage_offset())
        )
    return inputs


def fx_mutations(
    module: fx.GraphModule, *, kinds: Sequence[str] = MUTATIONS
) -> st.SearchStrategy[fx.GraphModule]:
    """Copies of `module` with one edit each, which may or may not be safe.

    A "move" takes one node to any other place. An edit that finds no node to apply to does nothing.
    """
    if not kinds or set(kinds) - set(MUTATIONS):
        raise InputError(f"kinds must be some of {MUTATIONS}, not {kinds!r}")
    picks = st.integers(0, len(module.graph.nodes))
    steps = st.builds(Addition, st.sampled_from(kinds), picks, picks)
    return steps.map(lambda step: _mutated(module, step))


def _mutated(module: fx.GraphModule, step: Addition) -> fx.GraphModule:
    copy = snapshot_graph(module)
    nodes = list(copy.graph.nodes)
    calls = [node for node in nodes if node.op == "call_function"]
    if step.kind == "drop-wait":
        calls = [node for node in calls if node.target is _c10d.wait_tensor.default]
    elif step.kind == "change-constant":
        calls = [node for node in calls if float in map(type, node.args)]
    if not calls:
        return copy
    node = calls[step.first % len(calls)]
    if step.kind == "move":
        followers = [other for other in nodes if other.op != "placeholder" and other is not node]
        followers[step.second % len(followers)].prepend(node)
    elif step.kind == "drop-wait":
        node.replace_all_uses_with(node.args[0])
        copy.graph.erase_node(node)
    elif step.kind == "change-constant":
        node.args = tuple(arg + 1 if type(arg) is float else arg for arg in node.args)
    elif step.kind == "hide-operator":
        node.target = _hidden(node.target)
    elif step.kind == "lose-node":
        nodes[-1].append(node)
    else:
        with copy.graph.inserting_after(node):
            copy.graph.node_copy(node)
    copy.recompile()
    return copy


def _hidden(operator: Any) -> Callable[..., Any]:
    """The same operator behind a Python function, whose effects no checker can know."""

    def hidden(*args: Any, **kwargs: Any) -> Any:
        return operator(*args, **kwargs)

    return hidden
