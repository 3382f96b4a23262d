"""Every way from a program's source to a graph."""

import copy
import operator
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.distributed as dist
from functorch.compile import aot_module, make_boxed_func
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.amp import autocast_mode
from torch.autograd import grad_mode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.nn import attention

from schedproof import snapshot, trace_ranks
from tests.support.graph_search.catalogue import GROUPS, MODES, NAMES, Attributes, make_inputs


class Unusable(Exception):
    """Torch cannot trace this program in this way, or refuses to run what it traced."""


@dataclass
class Traced:
    graph: fx.GraphModule
    #: Tensors that are laid out as the graph's arguments are.
    inputs: list
    exported: torch.export.ExportedProgram | None = None


@dataclass(frozen=True)
class Way:
    trace: Callable
    #: Its share of the search, in hundredths.
    share: int
    #: The features that its graphs cannot hold.
    without: frozenset = frozenset()
    #: Whether it runs under `trace_ranks`. Otherwise `verify` is told the groups.
    on_fake_group: bool = False
    saved: bool = False


def trace(program, way):
    """A `Traced` for each rank."""
    size = len(program.sources)
    traced = []

    def build(rank):
        if way.on_fake_group:
            for members in GROUPS[size][1:]:
                dist.new_group(members)
        source = program.sources[rank]
        first = program.sources.index(source)
        if first < rank and not way.saved:
            traced.append(Traced(snapshot(traced[first].graph), traced[first].inputs))
            return traced[-1].graph
        try:
            traced.append(way.trace(partial(_module, source), make_inputs(program.features)))
        except Exception as error:
            raise Unusable(f"{type(error).__name__}: {error}") from error
        return traced[-1].graph

    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        if way.on_fake_group:
            trace_ranks(build, size)
        else:
            for rank in range(size):
                build(rank)
    return traced


def _module(source, **names):
    scope = {**NAMES, **names, "__name__": __name__}
    exec(source, scope)
    base = Attributes if "self." in source else torch.nn.Module
    return type("Step", (base,), {"forward": scope["forward"]})()


def _make_fx(build, inputs, **options):
    module = build()
    # Tracing on real tensors runs the program, which may change them.
    graph = make_fx(module, _allow_non_fake_inputs=True, **options)(*copy.deepcopy(inputs))
    return Traced(graph, inputs)


def _without_meta(build, inputs):
    traced = _make_fx(build, inputs, tracing_mode="fake")
    for node in traced.graph.graph.nodes:
        node.meta.clear()
    return traced


def _symbolic_trace(build, inputs):
    return Traced(fx.symbolic_trace(build(**_EDITS)), inputs)


def _recorded(function):
    """A proxy would turn `+=` into `+`, and has no `[]=`."""

    def call(first, *rest):
        if isinstance(first, fx.Proxy):
            return first.tracer.create_proxy("call_function", function, (first, *rest), {})
        return function(first, *rest)

    return call


_EDITS = {"iadd": _recorded(operator.iadd), "setitem": _recorded(operator.setitem)}


def _by_hand(build, inputs):
    """A graph of Python calls, with the nodes by which Dynamo switches modes."""
    tracer = fx.Tracer()
    tracer.proxy_buffer_attributes = True
    grads = [True]

    def call(function, *args):
        return tracer.create_proxy("call_function", function, args, {})

    @contextmanager
    def grad(enabled):
        call(torch._C._set_grad_enabled, enabled)
        grads.append(enabled)
        yield
        grads.pop()
        call(torch._C._set_grad_enabled, grads[-1])

    @contextmanager
    def inference():
        entered = call(grad_mode._enter_inference_mode, True)
        grads.append(False)
        yield
        grads.pop()
        call(grad_mode._exit_inference_mode, entered)

    @contextmanager
    def autocast(device):
        entered = call(autocast_mode._enter_autocast, device, None, True, None)
        yield
        call(autocast_mode._exit_autocast, entered)

    def choose(*names):
        backends = [call(attention._backend_from_string, name) for name in names]
        call(attention._sdpa_kernel, backends, False)

    @contextmanager
    def sdpa_kernel(backend):
        choose(backend.name)
        yield
        choose("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH", "OVERRIDEABLE")

    module = build(
        **_EDITS,
        no_grad=partial(grad, False),
        enable_grad=partial(grad, True),
        inference_mode=inference,
        autocast=autocast,
        sdpa_kernel=sdpa_kernel,
    )
    return Traced(fx.GraphModule(module, tracer.trace(module)), inputs)


def _by_hand_with_meta(build, inputs):
    traced = _by_hand(build, inputs)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    FakeTensorProp(traced.graph, mode).propagate(*inputs)
    return traced


def _export(build, inputs):
    module = build()
    exported = torch.export.export(module, copy.deepcopy(inputs))
    state, given = {**exported.state_dict, **exported.constants}, iter(inputs)
    specs = exported.graph_signature.input_specs
    arguments = [state[spec.target] if spec.target else next(given) for spec in specs]
    return Traced(exported.graph_module, arguments, exported)


class _Caught(BaseException):
    """Carries a graph out of a compiler, which need not run it."""


def _dynamo(build, inputs):
    def backend(graph, arguments):
        raise _Caught(Traced(graph, list(arguments)))

    try:
        torch.compile(build(), backend=backend, fullgraph=True, dynamic=False)(*inputs)
    except _Caught as caught:
        return caught.args[0]
    raise ValueError("Dynamo made no graph")


def _aot(build, inputs):
    """The forward graph. Its arguments are taken from a call, and not from what it says of them."""

    def compiler(graph, _):
        def run(*arguments):
            raise _Caught(Traced(graph, [each.detach() for each in arguments]))

        return make_boxed_func(run)

    try:
        aot_module(build(), fw_compiler=compiler, keep_inference_input_mutations=True)(*inputs)
    except _Caught as caught:
        return caught.args[0]
    raise ValueError("AOTAutograd made no graph")


_NO_STATE = frozenset({*MODES, "requires_grad_"})
_EXPORT = frozenset({"inference", "attention back end", "requires_grad_"})
WAYS = {
    "make_fx real": Way(_make_fx, 10, _NO_STATE, on_fake_group=True),
    "make_fx fake": Way(partial(_make_fx, tracing_mode="fake"), 14, _NO_STATE),
    "make_fx symbolic": Way(partial(_make_fx, tracing_mode="symbolic"), 2, _NO_STATE),
    "make_fx pre_dispatch": Way(
        partial(_make_fx, tracing_mode="fake", pre_dispatch=True), 6, _EXPORT
    ),
    "aten without meta": Way(_without_meta, 4, _NO_STATE),
    "symbolic_trace": Way(_symbolic_trace, 10, frozenset(MODES)),
    "by hand": Way(_by_hand, 16),
    "by hand with meta": Way(_by_hand_with_meta, 31),
    "export": Way(_export, 2, _EXPORT),
    "pt2": Way(_export, 1, _EXPORT, saved=True),
    "dynamo": Way(_dynamo, 2, frozenset({"requires_grad_"}), on_fake_group=True),
    "aot": Way(_aot, 2, _NO_STATE | {"in place"}),
}
