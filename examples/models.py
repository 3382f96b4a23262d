"""Real distributed training steps as FX graphs, traced on a CPU with no download.

    fsdp_graph("llama", layers=2).gm    # or "gpt2"
    tp_graph(layers=2).gm               # tensor-parallel Llama, through DTensor
    moe_graph(layers=2).gm              # experts behind all-to-alls

`via` picks the route:

    "make_fx"    one graph for forward and backward, with its in-place operators
    "export"     forward only (for `tp_graph`, the "make_fx" graph exported)
    "aot"        forward and backward as `torch.compile` hands them to a back end
    "post_grad"  the same, after Inductor's graph passes

An initialised process group is used as it is. Otherwise a fake one is made, so that one process
can trace each rank in turn.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives  # Registers the collectives' fake kernels.
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize

from schedproof.specs.fx.snapshot import snapshot_graph

VOCABULARY, SEQUENCE, BATCH = 256, 32, 2
ROUTES = ("make_fx", "export", "aot", "post_grad")

_collectives = torch.ops._c10d_functional


@dataclass
class Traced:
    #: One graph, or the forward and the backward graph.
    gms: list[GraphModule]
    #: Real inputs of `gm`, for the "make_fx" route.
    args: tuple[Tensor, ...] = ()
    #: For the "export" route.
    ep: torch.export.ExportedProgram | None = None

    @property
    def gm(self) -> GraphModule:
        return self.gms[0]


def fsdp_graph(
    model: str = "llama",
    layers: int = 2,
    rank: int = 0,
    world_size: int = 2,
    via: str = "make_fx",
    hidden: int = 64,
    lr: float | None = None,
) -> Traced:
    """Gathers each parameter at its use and scatters each gradient, waiting at once each time.

    `lr` adds an SGD update in place, on the "make_fx" route.
    """
    return trace(*fsdp_model(model, layers, rank, world_size, hidden), via, lr)


def fsdp_model(
    model: str = "llama", layers: int = 2, rank: int = 0, world_size: int = 2, hidden: int = 64
) -> tuple[nn.Module, Tensor]:
    """The module that `fsdp_graph` traces, and a batch that it maps to a loss."""
    return sharded(language_model(model, layers, hidden), rank, world_size), _tokens(rank)


def sharded(module: nn.Module, rank: int, world_size: int) -> nn.Module:
    """Leaves `module` with this rank's rows of each parameter."""
    unshard = _Unshard(rank, world_size, init_group(rank, world_size))
    for part in list(module.modules()):
        for name, _ in list(part.named_parameters(recurse=False)):
            parametrize.register_parametrization(part, name, unshard, unsafe=True)
    return module


def tp_graph(
    layers: int = 2, rank: int = 0, world_size: int = 2, via: str = "make_fx", hidden: int = 64
) -> Traced:
    """Llama with its attention and MLP split by column, then by row."""
    module, batch = tp_model(layers, rank, world_size, hidden)
    if via != "export":
        return trace(module, batch, via)
    joint = trace(module, batch, "make_fx")  # A module of DTensors does not export.
    program = torch.export.export(joint.gm, joint.args, strict=False)
    return Traced([program.graph_module], ep=program)


def tp_model(
    layers: int = 2, rank: int = 0, world_size: int = 2, hidden: int = 64
) -> tuple[nn.Module, Tensor]:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import parallel

    init_group(rank, world_size)
    mesh = init_device_mesh("cpu", (world_size,))
    module = language_model("llama", layers, hidden, heads=max(4, world_size))
    columns = [f"self_attn.{p}_proj" for p in "qkv"] + ["mlp.gate_proj", "mlp.up_proj"]
    for block in module.model.model.layers:
        styles = {name: parallel.ColwiseParallel() for name in columns}
        styles |= {n: parallel.RowwiseParallel() for n in ("self_attn.o_proj", "mlp.down_proj")}
        parallel.parallelize_module(block, mesh, styles, src_data_rank=None)
    return module, _tokens(0)


def moe_graph(
    layers: int = 2,
    rank: int = 0,
    world_size: int = 2,
    via: str = "make_fx",
    hidden: int = 64,
    dynamic: bool = False,
) -> Traced:
    """With `dynamic`, the split sizes come from the routing, and are symbolic in the graph."""
    return trace(*moe_model(layers, rank, world_size, hidden, dynamic), via)


def moe_model(
    layers: int = 2, rank: int = 0, world_size: int = 2, hidden: int = 64, dynamic: bool = False
) -> tuple[nn.Module, Tensor]:
    group = init_group(rank, world_size)
    torch.manual_seed(0)
    module = _MoEStack(*[_MoE(hidden, world_size, group, dynamic) for _ in range(layers)])
    generator = torch.Generator().manual_seed(rank)
    return module, torch.randn(BATCH * SEQUENCE, hidden, generator=generator)


RECIPES: dict[str, Callable[..., Traced]] = {
    "fsdp-llama": partial(fsdp_graph, "llama"),
    "fsdp-gpt2": partial(fsdp_graph, "gpt2"),
    "tp-llama": tp_graph,
    "moe": moe_graph,
    "moe-dynamic": partial(moe_graph, dynamic=True),
}


def toy_cost(node: Node) -> float:
    """Milliseconds: 1 for a collective, 0.5 for a matrix product, and 0 for the rest."""
    name = str(node.target)
    if "c10d" in name and "wait_tensor" not in name:
        return 1.0
    return 0.5 if name.startswith(("aten.mm", "aten.addmm", "aten.bmm")) else 0.0


def inductor_overlap(
    gm: GraphModule, cost: Callable[[Node], float] = toy_cost, **options: Any
) -> GraphModule:
    """PyTorch's `schedule_overlap_bucketing` without a GPU. It edits `gm` in place.

    It only reorders, unless `options` say otherwise. It needs a process group (`init_group`).
    """
    inductor_reorder(gm, cost, **options)
    gm.recompile()
    return gm


def inductor_reorder(gm: GraphModule, cost: Callable[[Node], float], **options: Any) -> None:
    """`inductor_overlap` without the `recompile()`."""
    from torch._inductor.fx_passes import overlap_scheduling

    defaults = {
        "custom_runtime_estimation": lambda node, _size: cost(node),
        "compute_estimator": "analytical",
        "pre_bucketing_fsdp_collectives": False,
    }
    # Its roofline model imports triton even when every cost is given.
    with mock.patch.object(overlap_scheduling, "estimate_roofline_runtime_ms", cost):
        overlap_scheduling.schedule_overlap_bucketing(gm, **defaults | options)


def init_group(rank: int, world_size: int) -> str:
    """Makes this process `rank` of a fake group, unless it is so already. Returns its name."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if dist.is_initialized() and (dist.get_rank(), dist.get_world_size()) != (rank, world_size):
        if dist.get_backend() != "fake":
            raise ValueError(f"the live process group is not rank {rank} of {world_size}")
        dist.destroy_process_group()
    if not dist.is_initialized():
        dist.init_process_group("fake", rank=rank, world_size=world_size, store=FakeStore())
    return dist.group.WORLD.group_name


def language_model(name: str, layers: int, hidden: int = 64, heads: int = 4) -> nn.Module:
    """Token ids to loss, with random weights. GPT-2 keeps its dropout, so it draws."""
    os.environ.setdefault("HF_HUB_OFFLINE", "1")
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": hidden}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": heads}
    if name == "llama":
        config = transformers.LlamaConfig(
            **sizes, intermediate_size=2 * hidden, num_key_value_heads=heads
        )
        return Loss(transformers.LlamaForCausalLM(config)).train()
    if name == "gpt2":
        config = transformers.GPT2Config(
            **sizes, n_positions=SEQUENCE, bos_token_id=0, eos_token_id=0, tie_word_embeddings=False
        )
        return Loss(transformers.GPT2LMHeadModel(config)).train()
    raise ValueError(f"the model must be 'llama' or 'gpt2', not {name!r}")


def trace(module: nn.Module, batch: Tensor, via: str, lr: float | None = None) -> Traced:
    """Traces a module that maps `batch` to a loss."""
    if via not in ROUTES:
        raise ValueError(f"via must be one of {ROUTES}, not {via!r}")
    if via == "make_fx":
        return _joint(module, batch, lr)
    if via == "export":
        program = torch.export.export(module, (batch,), strict=False).run_decompositions({})
        return Traced([program.graph_module], ep=program)
    return _compiled(module, batch, post_grad=via == "post_grad")


def _joint(module: nn.Module, batch: Tensor, lr: float | None) -> Traced:
    from torch.distributed.tensor import DTensor

    state = dict(module.named_parameters()) | dict(module.named_buffers())
    shards = [
        (t.to_local() if isinstance(t, DTensor) else t).detach().requires_grad_(t.requires_grad)
        for t in state.values()
    ]

    def step(batch: Tensor, *shards: Tensor) -> tuple[Tensor, ...]:
        # DTensors are rebuilt in here, so that the graph's inputs are plain tensors.
        whole = {
            name: DTensor.from_local(shard, like.device_mesh, like.placements, run_check=False)
            if isinstance(like, DTensor)
            else shard
            for (name, like), shard in zip(state.items(), shards, strict=True)
        }
        loss = torch.func.functional_call(module, whole, (batch,))
        parameters = [shard for shard in shards if shard.requires_grad]
        gradients = torch.autograd.grad(loss, parameters)
        if lr:
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.add_(gradient, alpha=-lr)
        return (loss, *gradients)

    graph = make_fx(step, tracing_mode="fake")(batch, *shards)
    return Traced([graph], (batch, *[shard.detach() for shard in shards]))


def _compiled(module: nn.Module, batch: Tensor, *, post_grad: bool) -> Traced:
    from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor import compile_fx, config
    from torch._inductor.fx_passes.post_grad import view_to_reshape
    from torch._inductor.virtualized import V

    graphs: list[GraphModule] = []

    def keep(graph: torch.fx.Graph) -> None:
        graphs.append(snapshot_graph(graph.owning_module))

    def compiler(graph: GraphModule, inputs: list[Any], **_: Any) -> Any:
        if post_grad:  # Inductor's passes run on a copy, and no code is generated.
            copy = snapshot_graph(graph)
            view_to_reshape(copy)
            fake_mode = V.set_fake_mode(torch._guards.detect_fake_mode(inputs))
            with fake_mode, config.patch(post_grad_custom_post_pass=keep):
                compile_fx._recursive_post_grad_passes(copy, is_inference=False)
        else:
            keep(graph.graph)
        return make_boxed_func(graph.forward)

    def inductor(graph: GraphModule, inputs: list[Any]) -> Any:
        return compile_fx.compile_fx(graph, inputs, inner_compile=compiler)

    aot = aot_autograd(
        fw_compiler=compiler, bw_compiler=compiler, partition_fn=min_cut_rematerialization_partition
    )
    torch._dynamo.reset()
    with (
        torch._dynamo.config.patch(capture_scalar_outputs=True),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        backend = inductor if post_grad else aot
        torch.compile(module, backend=backend, fullgraph=True, dynamic=False)(batch).backward()
    return Traced(graphs)


def _tokens(seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(VOCABULARY, (BATCH, SEQUENCE), generator=generator)


class Loss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        # A ready 4-D mask avoids the checks that transformers makes on a mask's values.
        mask = torch.full((ids.shape[1], ids.shape[1]), -1e9).triu(1)[None, None]
        logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten())


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: Tensor, world_size: int, group: str) -> Tensor:
        ctx.world_size, ctx.group = world_size, group
        whole = _collectives.all_gather_into_tensor(shard, world_size, group)
        return _collectives.wait_tensor(whole)

    @staticmethod
    def backward(ctx: Any, whole: Tensor) -> tuple[Tensor, None, None]:
        whole = whole.contiguous()
        shard = _collectives.reduce_scatter_tensor(whole, "sum", ctx.world_size, ctx.group)
        return _collectives.wait_tensor(shard), None, None


class _Unshard(nn.Module):
    def __init__(self, rank: int, world_size: int, group: str) -> None:
        super().__init__()
        self.rank, self.world_size, self.group = rank, world_size, group

    def right_inverse(self, whole: Tensor) -> Tensor:
        if whole.shape[0] % self.world_size:
            raise ValueError(f"{self.world_size} ranks cannot share {whole.shape[0]} rows")
        return whole.chunk(self.world_size)[self.rank].clone()

    def forward(self, shard: Tensor) -> Tensor:
        return _Gather.apply(shard, self.world_size, self.group)


class _MoE(nn.Module):
    """Top-1 routing to one expert a rank, and a shared expert that needs no exchange."""

    def __init__(self, hidden: int, world_size: int, group: str, dynamic: bool) -> None:
        super().__init__()
        self.world_size, self.group, self.dynamic = world_size, group, dynamic
        self.router = nn.Linear(hidden, world_size, bias=False)
        self.expert, self.shared = (
            nn.Sequential(nn.Linear(hidden, 2 * hidden), nn.GELU(), nn.Linear(2 * hidden, hidden))
            for _ in range(2)
        )

    def exchange(self, rows: Tensor, received: list[int], sent: list[int]) -> Tensor:
        rows = _collectives.all_to_all_single(rows, received, sent, self.group)
        return _collectives.wait_tensor(rows)

    def forward(self, x: Tensor) -> Tensor:
        gate, owner = self.router(x).softmax(-1).max(-1)
        order = owner.argsort(stable=True)
        sent = received = [x.shape[0] // self.world_size] * self.world_size
        if self.dynamic:
            counts = (owner[:, None] == torch.arange(self.world_size)).sum(0)
            theirs = self.exchange(counts, [1] * self.world_size, [1] * self.world_size)
            sent, received = counts.tolist(), theirs.tolist()
            for size in sent + received:
                torch._check(size >= 0)
            torch._check(sum(sent) == x.shape[0])
        y = self.exchange(self.expert(self.exchange(x[order], received, sent)), sent, received)
        return x + y[order.argsort()] * gate[:, None] + self.shared(x)


class _MoEStack(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        for block in self:
            x = block(x)
        return x.square().mean()
