"""Edits that know nothing of what a graph means. Like a faulty pass, they leave its meta stale."""

import torch
from hypothesis import strategies as st
from torch import fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from schedproof import snapshot

aten, c10d = torch.ops.aten, torch.ops._c10d_functional
_PAIRS = [
    (aten.mul.Tensor, aten.mul_.Tensor),
    (aten.add.Tensor, aten.add_.Tensor),
    (aten.copy.default, aten.copy_.default),
    (aten.t.default, aten.t_.default),
    (aten.clone.default, aten.alias.default),
    (aten.contiguous.default, aten.detach.default),
    (aten.rand.default, aten.randn.default),
    (aten.rand_like.default, aten.randn_like.default),
    (aten.view.default, aten.view_copy.default),
    (aten.reshape.default, aten._unsafe_view.default),
    (aten.slice.Tensor, aten.slice_copy.Tensor),
    (c10d.all_reduce.default, c10d.all_reduce_.default),
    (c10d.broadcast.default, c10d.broadcast_.default),
]
_TWINS = dict(_PAIRS) | {b: a for a, b in _PAIRS}
_OTHER = {"sum": "max", torch.bfloat16: torch.float16, torch.float32: torch.int32}


def edits(graphs):
    """Copies of the ranks' graphs, with one edit that is made alike on all."""
    choices = [(edit, at) for edit in _EDITS for at in range(len(graphs[0].graph.nodes))]
    possible = [(edit, at) for edit, at in choices if edit(list(graphs[0].graph.nodes)[at])]
    if not possible:
        return st.just(graphs)
    return st.builds(_edited, st.just(graphs), st.sampled_from(possible), st.integers(0, 30))


def _edited(graphs, choice, pick):
    (edit, at), copies = choice, list(map(snapshot, graphs))
    for copy in copies:
        ways = edit(list(copy.graph.nodes)[at])
        ways[pick % len(ways)]()
        copy.recompile()
    return copies


def _setting(node, index, value):
    def change():
        leaves, spec = tree_flatten(node.args)
        leaves[index] = value
        node.args = tree_unflatten(leaves, spec)

    return change


def _constants(node):
    ways = []
    for index, leaf in enumerate(tree_flatten(node.args)[0]):
        if type(leaf) in (int, float) and "c10d" not in str(node.target):
            ways += [_setting(node, index, leaf + step) for step in (1, -1)]
        elif leaf in _OTHER:
            ways.append(_setting(node, index, _OTHER[leaf]))
    return ways


def _operands(node):
    """Another tensor of the same shape."""
    earlier = [other for other in node.graph.nodes if other < node and _shape(other)]
    return [
        _setting(node, index, other)
        for index, leaf in enumerate(tree_flatten(node.args)[0])
        for other in earlier
        if isinstance(leaf, fx.Node) and other is not leaf and _shape(other) == _shape(leaf)
    ]


def _removal(node):
    def remove(source):
        node.replace_all_uses_with(source)
        node.graph.erase_node(node)

    sources = [other for other in node.all_input_nodes if _shape(other) == _shape(node)]
    return [lambda source=source: remove(source) for source in sources if node.op != "output"]


def _twin(node):
    def replace():
        node.target = _TWINS[node.target]

    return [replace] if node.target in _TWINS and not node.kwargs else []


def _moves(node):
    """To a later place, before its first user."""
    if node.op != "call_function":
        return []
    last = min(node.users, default=node.graph.output_node())
    later = [other for other in node.graph.nodes if node.next < other <= last]
    return [lambda other=other: other.prepend(node) for other in later]


def _shape(node):
    value = node.meta.get("val")
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else None


_EDITS = (_constants, _operands, _removal, _twin, _moves)
