"""Small FX graphs written as Python, and ways to reorder and check them."""

import operator

import torch
import torch.distributed._functional_collectives
from torch import fx

from schedproof.proofs.fx.check import check_graphs
from schedproof.proofs.settings import Settings
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.programs import outcome as outcome

aten, c10d = torch.ops.aten, torch.ops._c10d_functional


def graph(*, inputs=None, attributes=None, returns="", meta=True, **nodes):
    """Each keyword is a node: `y=(aten.mul.Tensor, "%x", 2)`. Inputs default to `x` and `z`."""
    g, named = fx.Graph(), {}
    for name, value in (inputs or {"x": torch.ones(4, 4), "z": torch.ones(4, 4)}).items():
        named[name] = g.placeholder(name)
        named[name].meta["val"] = value
    for name, value in (attributes or {}).items():
        named[name] = g.get_attr(name)
        named[name].meta["val"] = value

    def resolve(arg):
        return named[arg[1:]] if isinstance(arg, str) and arg.startswith("%") else arg

    for name, (target, *args) in nodes.items():
        kwargs = args.pop() if args and isinstance(args[-1], dict) else {}
        args, kwargs = fx.node.map_aggregate((tuple(args), kwargs), resolve)
        node = named[name] = g.create_node("call_function", target, args, kwargs, name)
        assert node.name == name
        known = all("val" in source.meta for source in node.all_input_nodes)
        if known and getattr(target, "namespace", "") == "aten":
            values, keywords = fx.map_arg((args, kwargs), lambda source: source.meta["val"])
            node.meta["val"] = target(*values, **keywords)
    g.output(tuple(named[name] for name in returns.split()))
    for node in g.nodes if not meta else ():
        node.meta.clear()
    return fx.GraphModule(attributes or {}, g)


def reduce(source, group="0", op="sum"):
    return (c10d.all_reduce.default, source, op, group)


def gather(source):
    """Unlike `reduce`, it reads its input in flight."""
    return (c10d.all_gather_into_tensor.default, source, 2, "0")


def reduce_in_place(target):
    return (c10d.all_reduce_.default, target, "sum", "0")


def wait(source):
    return (c10d.wait_tensor.default, source)


def node(module, name):
    return next(node for node in module.graph.nodes if node.name == name)


def order(module):
    return " ".join(node.name for node in module.graph.nodes if node.op == "call_function")


def reordered(module, names):
    """A copy whose calls stand in the order `names`."""
    assert sorted(names.split()) == sorted(order(module).split())
    copy = snapshot_graph(module)
    for name in names.split():
        node(copy, "output").prepend(node(copy, name))
    copy.recompile()
    return copy


def check(subject, against=None, *, engine="auto", **options):
    def ranks(graphs):
        return graphs if graphs is None or isinstance(graphs, list) else [graphs]

    return check_graphs(ranks(subject), ranks(against), Settings(engine=engine), **options)


def run(module):
    """The outputs for fixed inputs and a fixed seed."""
    torch.manual_seed(0)
    return module(torch.rand(4, 4), torch.rand(4, 4))


def send(source, peer, group="0", tag=0):
    return (c10d.isend.default, source, peer, tag, group)


def receive(target, peer, group="0", tag=0):
    return (c10d.irecv.default, target, peer, tag, group)


def batched_exchange(peer, group="0"):
    """Sends `x` and receives `z` in one batch, and returns minus what it received."""
    return graph(
        b=(c10d.batch_p2p_ops.default, ["isend", "irecv"], [peer] * 2, [0, 0], ["%x", "%z"], group),
        s=(operator.getitem, "%b", 0),
        r=(operator.getitem, "%b", 1),
        u=wait("%s"),
        v=wait("%r"),
        use=(aten.neg.default, "%z"),
        returns="use",
    )


def batch(name, *parts, group="0"):
    """Each part is (result, "isend" or "irecv", peer, tensor), and perhaps a tag."""
    _, kinds, peers, tensors, tags = map(list, zip(*((*p, 0)[:5] for p in parts), strict=True))
    results = {part[0]: (operator.getitem, f"%{name}", i) for i, part in enumerate(parts)}
    return {name: (c10d.batch_p2p_ops.default, kinds, peers, tags, tensors, group), **results}
