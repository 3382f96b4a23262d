"""Modes: state of the process that decides how other nodes run, such as `torch.no_grad()`.

Each mode is a buffer. A node that switches it writes that buffer, and a node that it can affect
reads it. Those accesses are widened, since a node that passes a whole region, or that has no
gradient to lose, computes what it did.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import torch

from schedproof.specs.fx.effects import Effects, Result, unknown_effects
from schedproof.specs.fx.records import NodeRecord
from schedproof.specs.plan.columns import Mode
from schedproof.specs.ranks.place import Access, Place
from schedproof.specs.text.prose import listed

GRAD, INFERENCE = "the grad mode", "inference mode"
AUTOCAST, ATTENTION = "autocast", "the choice of attention back ends"
SETTINGS = "PyTorch's global settings"
#: What a barrier of unknown effects switches.
ANY = "any mode"
MODES = (GRAD, INFERENCE, AUTOCAST, ATTENTION, SETTINGS, ANY)

#: The calls that turn autograd off, with their arguments.
_GRADIENTS_OFF = {
    "torch._C._set_grad_enabled": (False,),
    "torch.autograd.grad_mode._enter_inference_mode": (True,),
}
_TABLE = (
    (GRAD, "torch._C", "_set_grad_enabled"),
    (INFERENCE, "torch.autograd.grad_mode", "_enter_inference_mode _exit_inference_mode"),
    (AUTOCAST, "torch.amp.autocast_mode", "_enter_autocast _exit_autocast"),
    (AUTOCAST, "torch", "set_autocast_enabled set_autocast_dtype set_autocast_cache_enabled"),
    (AUTOCAST, "torch", "autocast_increment_nesting autocast_decrement_nesting"),
    (AUTOCAST, "torch", "clear_autocast_cache"),
    (ATTENTION, "torch.nn.attention", "_sdpa_kernel"),
    (SETTINGS, "torch._C", "_set_deterministic_algorithms _set_fwd_grad_enabled"),
    (SETTINGS, "torch._C._autograd", "_saved_tensors_hooks_disable _saved_tensors_hooks_enable"),
)
#: The effects of the functions that switch a mode, and do nothing else.
SWITCHES = {
    f"{home}.{name}": Effects(barrier=True, switches=mode)
    for mode, home, names in _TABLE
    for name in names.split()
}

#: PyTorch's functions of tensors, beside those of `torch` that have an operator's name.
_TENSOR_FUNCTIONS = (
    *("torch.ops.", "torch.Tensor.", "torch.nn.functional.", "torch.functional.", "torch.sym_"),
    *(f"torch._C._{name}." for name in ("nn", "linalg", "special", "fft")),
)
_PYTHONS_OWN = ("builtins.", "math.", "_operator.")


def may_switch(node: NodeRecord) -> bool:
    """Whether a call of unknown effects is one for what it does to the process.

    It is, if it takes no node's result, if it enters or leaves a context, or if it is PyTorch's and
    no function of tensors. A backward pass counts too: it reaches tensors that it is not given.
    """
    if not node.inputs:
        return True
    if node.kind == "call_method":
        return node.target in ("__enter__", "__exit__", "backward")
    return node.kind == "call_function" and _is_pytorchs_machinery(node.target)


@lru_cache(maxsize=4096)
def _is_pytorchs_machinery(target: str) -> bool:
    home, _, name = target.rpartition(".")
    if not target.startswith("torch."):
        return False
    if name == "backward":
        return True
    is_operator = home == "torch" and hasattr(torch.ops.aten, name)
    return not (is_operator or target.startswith(_TENSOR_FUNCTIONS))


def may_end_a_mode(node: NodeRecord, numbers: set[str], handles: set[str]) -> bool:
    """A call of unknown effects takes no tensor, or takes the object that a barrier returned."""
    if node.target.startswith(_PYTHONS_OWN):
        return False
    return numbers.issuperset(node.inputs) or not handles.isdisjoint(node.inputs)


def without_autograd(nodes: Iterable[tuple[NodeRecord, Effects]]) -> set[str]:
    """The nodes that surely run with gradients off.

    This follows the order of the nodes, but no proved order moves a node past these switches.
    """
    found, off = set(), False
    for node, effects in nodes:
        if effects.barrier and effects.switches not in (AUTOCAST, ATTENTION):
            off = _GRADIENTS_OFF.get(node.target) == node.args
        elif off:
            found.add(node.name)
    return found


def perhaps_without_autograd(nodes: Iterable[tuple[NodeRecord, Effects]]) -> set[str]:
    """The nodes that may run with gradients off, or may turn them off for what they run."""
    found, off = set(), False
    for node, effects in nodes:
        if effects.barrier and effects.switches not in (AUTOCAST, ATTENTION):
            off = (effects.switches, node.args) != (GRAD, (True,))
        if off or node.bodies or effects.opaque or effects.declared:
            found.add(node.name)
    return found


class Modes:
    """The modes that some node of one graph switches."""

    def __init__(self, nodes: Sequence[NodeRecord], effects: Mapping[str, Effects]) -> None:
        switchers: dict[str, list[NodeRecord]] = {}
        for node in nodes:
            if (own := effects[node.name]).barrier:
                switchers.setdefault(own.switches or ANY, []).append(node)
        self._places = {
            mode: Place(mode).or_nothing(_cause(mode, switchers[mode]))
            for mode in MODES
            if mode in switchers
        }

    def accesses(self, node: NodeRecord, effects: Effects) -> list[Access]:
        if not self._places or not node.kind.startswith("call"):
            return []
        own = (effects.switches or ANY) if effects.barrier else None
        return [
            Access(place, int(Mode.WRITE if mode == own else Mode.READ))
            for mode, place in self._places.items()
            if _affects(mode, node, effects)
        ]


def _affects(mode: str, node: NodeRecord, effects: Effects) -> bool:
    # Leaving one mode may restore another, so all switches keep their order.
    if mode not in (AUTOCAST, ATTENTION) or effects.barrier or effects.opaque or effects.declared:
        return True
    if node.target.startswith("torch.ops.higher_order."):
        return True
    if effects.launch is not None or effects.wait or effects.result in (Result.VIEW, Result.ITEM):
        return False
    if mode == AUTOCAST or node.kind == "call_module":
        return True
    return any(word in node.target for word in ("attention", "sdp", "transformer"))


def _cause(mode: str, switchers: Sequence[NodeRecord]) -> str:
    if mode == ANY:
        return unknown_effects(sorted({node.operator for node in switchers}))
    names = listed(sorted(node.name for node in switchers))
    return f"{mode}, as set by {names}; keep each node on its side of every switch"
