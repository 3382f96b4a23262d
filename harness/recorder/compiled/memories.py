"""A graph is compiled as if all its tensors were the host's, so they must lie in one memory.

The program's own code still hears that a tensor of a device's graph is on the device. What such a
graph makes on "the CPU" is put there when it runs. A graph that uses both memories would lose its
copies between them, and the syncs that go with those, so it is not compiled.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.variables import ConstantVariable, TensorVariable
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode
from torch.utils._pytree import tree_leaves

from schedproof.recorder.blocks import on_device
from schedproof.recorder.compiled.frames import UncompilableError
from schedproof.recorder.cuda.devices import own_device
from schedproof.recorder.cuda.patching import patch
from schedproof.recorder.cuda.placement import CPU
from schedproof.recorder.cuda.unmodelled import report_unmodelled
from schedproof.recorder.regions import running_graph
from schedproof.recorder.sites import site
from schedproof.recorder.trace import thread, trace
from schedproof.specs.recording.events import Compiled

_COMPILE: Any = OutputGraph._call_user_compiler
#: torch 2.14 renamed it.
_GETATTR = "var_getattr" if hasattr(TensorVariable, "var_getattr") else "tp_getattro_impl"
_ATTRIBUTE: Any = getattr(TensorVariable, _GETATTR)
#: In the `meta` of a node of Dynamo's.
_VALUE, _ARGUMENT = "example_value", "grapharg"


def install() -> None:
    patch(OutputGraph, _call_user_compiler=_compile)
    patch(TensorVariable, **{_GETATTR: _attribute})
    for mode in (FakeTensorMode, ProxyTorchDispatchMode):
        patch(mode, __torch_dispatch__=_on_cpu(mode.__torch_dispatch__))


def _on_cpu(dispatch: Any) -> Callable[..., Any]:
    def on_cpu(mode: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if thread.compiling and kwargs and _named_device(kwargs.get("device")) == "cuda":
            kwargs = {**kwargs, "device": CPU}
        return dispatch(mode, operator, types, args, kwargs or {})

    return on_cpu


def _attribute(variable: Any, translator: Any, name: str) -> Any:
    if name in ("device", "is_cuda", "is_cpu") and variable.device == CPU:
        graph = translator.output.root_tracer.graph
        if _uses_device(chain(graph.nodes, variable.proxy.node.graph.nodes)):
            answers = {"device": own_device(), "is_cuda": True, "is_cpu": False}
            return ConstantVariable.create(answers[name])
    return _ATTRIBUTE(variable, translator, name)


def _compile(output: Any, module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    if any(map(_uses_streams, nodes)):
        raise UncompilableError("it uses streams or events")
    if (device := _uses_device(nodes)) and (node := next(filter(_is_hosts, nodes), None)):
        raise UncompilableError(f"it uses the device, and {node.name} is in the host's memory")
    memories = list(_memories(inputs))
    with running_graph(device=device):
        compiled = _COMPILE(output, module, inputs)
    trace.add(Compiled("traced", site()))

    def run(*args: Any) -> Any:
        # Dynamo's guards see one device.
        if list(_memories(args)) != memories:
            report_unmodelled("a function that is compiled for both the host and the device")
        with running_graph(device=device):
            return compiled(*args)

    return run


def _uses_streams(node: fx.Node) -> bool:
    """Compiled for the CPU, the graph would lose them."""
    on_stream = "stream" in node.meta.get("custom", ())
    namespace = getattr(node.target, "_qualified_op_name", str(node.target))
    return on_stream or namespace.startswith(("streams::", "streams.", "record_stream"))


def _memories(values: Any) -> Iterator[bool]:
    return (on_device(value) for value in values if isinstance(value, Tensor))


def _uses_device(nodes: Iterable[fx.Node]) -> bool:
    return any(
        "cuda" in _asked_devices(node) or any(_memories([_real_input(node)])) for node in nodes
    )


def _is_hosts(node: fx.Node) -> bool:
    """Kernels take a number from the host as they would a constant, so that does not count."""
    if not isinstance(value := node.meta.get(_VALUE), Tensor) or value.is_meta:
        return False
    if node.op == "placeholder":
        real = _real_input(node)
        own = isinstance(real, Tensor) and not on_device(real)
    elif "cpu" in (asked := _asked_devices(node)) or node.kwargs.get("pin_memory"):
        return True
    else:
        own = node.op != "get_attr" and not asked and not _operands(node)
    return own and not (value.ndim == 0 and all(map(_has_large_operand, node.users)))


def _has_large_operand(node: fx.Node) -> bool:
    return any(operand.ndim for operand in _operands(node))


def _operands(node: fx.Node) -> list[Tensor]:
    values = tree_leaves([source.meta.get(_VALUE) for source in node.all_input_nodes])
    return [value for value in values if isinstance(value, Tensor)]


def _real_input(node: fx.Node) -> object:
    """None for a Python number, which Dynamo may pass as a tensor."""
    argument = node.meta.get(_ARGUMENT)
    return None if argument is None or argument.pass_arg_as_tensor else argument.example


def _asked_devices(node: fx.Node) -> set[str]:
    method = node.target if node.op == "call_method" else None
    if method in ("cuda", "cpu", "pin_memory"):
        return {"cuda" if method == "cuda" else "cpu"}
    given = [node.kwargs.get("device"), *(node.args[1:2] if method == "to" else ())]
    return set(filter(None, map(_named_device, given)))


def _named_device(value: object) -> str:
    if isinstance(value, str | torch.device):
        return torch.device(value).type
    return "cuda" if type(value) is int else ""
