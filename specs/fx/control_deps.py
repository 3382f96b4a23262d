"""Reads Inductor's `control_deps(deps, body, *operands)` as the one call that its body makes.

The wrapper runs its body and does nothing else. Its `deps` are never read, and may be in flight:
they only have to stand above it.
"""

from collections.abc import Mapping

from schedproof.specs.fx.records import NodeRecord, Ref, refs, substituted

_CONTROL_DEPS = "torch.ops.higher_order.control_deps"


def unwrapped(nodes: list[NodeRecord]) -> list[NodeRecord]:
    """One record for each that is given. A wrapper around more than one call stays as it is."""
    if not any(node.target == _CONTROL_DEPS for node in nodes):
        return nodes
    bodies = {node.name: node.body for node in nodes if node.body and node.kind == "get_attr"}
    plain = []
    for node in nodes:
        while call := _inner_call(node, bodies):  # A second pass wraps the wrapper.
            node = call
        plain.append(node)
    return plain


def _inner_call(
    wrapper: NodeRecord, bodies: Mapping[str, tuple[NodeRecord, ...]]
) -> NodeRecord | None:
    if wrapper.target != _CONTROL_DEPS or wrapper.kwargs or len(wrapper.args) < 2:
        return None
    deps, held, *operands = wrapper.args
    body = bodies.get(held.name, ()) if isinstance(held, Ref) else ()
    if not isinstance(deps, tuple | list) or len(body) != len(operands) + 2:
        return None
    *inputs, call, output = body
    given = {each.name: operand for each, operand in zip(inputs, operands, strict=True)}
    if (
        any(each.kind != "placeholder" for each in inputs)
        or (call.kind, output.kind) != ("call_function", "output")
        or output.args != (Ref(call.name),)
        or not given.keys() >= set(call.inputs)
    ):
        return None
    args, kwargs = substituted((call.args, dict(call.kwargs)), given)
    taken = dict.fromkeys(refs([args, kwargs]))
    handed = (each.name for each in args if isinstance(each, Ref) and each.name in bodies)
    return wrapper._replace(
        target=call.target,
        args=args,
        kwargs=kwargs,
        inputs=tuple(taken),
        after=tuple(name for name in wrapper.needs if name not in taken),
        bodies=tuple(map(bodies.__getitem__, handed)),
    )
