"""The lines that programs are made of. `{x}` and `{y}` are tensors of one shape.

Nothing here says what a line reads, writes or aliases: the drawing runs it on real tensors.
"""

import operator

import torch
import torch.distributed._functional_collectives  # Registers the collectives.
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

COMPUTES = [
    "{x} + {y}",
    "{x} * {y}",
    "{x} * 2",
    "{x} @ {y}",
    "{x} @ {y}",
    "{x}.sum(0)",
    "{x}.max(0)[0]",
    "{x}.clone()",
    "{x}.sin()",
    "torch.tanh({x})",
    "F.relu({x})",
    "F.softmax({x}, -1)",
    "F.linear({x}, {y})",
    "torch.cat([{x}, {y}])",
    "torch.einsum('ij,kj->ik', {x}, {y})",
    "torch.zeros_like({x})",
    "aten.sub.Tensor({x}, {y})",
    "aten.mul({x}, {y})",
]
ATTENTION = "F.scaled_dot_product_attention({x}[None, None], {y}[None, None], {y}[None, None])"
DRAWS = ["torch.rand_like({x})", "F.dropout({x}, 0.5)", "{x}.uniform_()"]
VIEWS = [
    "{x}[0]",
    "{x}[1]",
    "{x}[:2]",
    "{x}[2:]",
    "{x}[:4]",
    "{x}[2:2]",
    "{x}[::2]",
    "{x}[:, :2]",
    "{x}[:, 2:]",
    "{x}[:, 1]",
    "{x}.t()",
    "{x}.mT",
    "{x}.data",
    "{x}.view(-1)",
    "{x}.diagonal()",
    "{x}.detach()",
    "{x}.chunk(2)[1]",
    "{x}.unbind(0)[0]",
    "{x}.as_strided((4,), (1,))",
    "aten.alias.default({x})",
    # Whether these copy depends on the strides or the type.
    "{x}.reshape(-1)",
    "{x}.flatten()",
    "{x}.contiguous()",
    "{x}.float()",
    "{x}.to(torch.float32)",
    "torch.einsum('ij->ji', {x})",
    "F.dropout({x}, 0.5, False)",
]
WRITES = [
    "{x}.add_(1)",
    "{x}.mul_(2)",
    "{x}.div_(4)",
    "{x}.add_({y})",
    "{x}.mul_({y})",
    "{x}.copy_({y})",
    "{x}.zero_()",
    "{x}.t_()",
    "F.relu({x}, True)",
    "iadd({x}, 1)",
    "setitem({x}, 0, 3.0)",
    "torch.add({y}, 1, out={x})",
    "F.normalize({y}, 2, 0, 1e-12, {x})",
    "torch._foreach_add_([{x}, {y}], 1)",
    "aten.sub_.Tensor({x}, {y})",
]
ATTRIBUTES = [
    "{x} * self.weight",
    "{x} @ self.weight",
    "{x} + self.state",
    "self.state.add_({x}.detach())",
    "self.weight.detach().sub_({x}.detach())",
    "self.linear({x})",
    "self.norm({x})",
]
AUTOGRAD = ["{x}.detach().requires_grad_()", "{x}.requires_grad_()", "{x}.detach_()"]

#: Ways to cut a message's buffer out of a 4 by 4 tensor, by its shape.
CUTS = {
    (4, 4): ["{x}.view(4, 4)", "{x}.t()"],
    (3, 4): ["{x}[:3]", "{x}[1:]"],
    (2, 4): ["{x}[:2]", "{x}[2:]", "{x}[1:3]", "{x}[::2]"],
    (1, 4): ["{x}[:1]", "{x}[3:]"],
    (4,): ["{x}[0]", "{x}[1]", "{x}[3]", "{x}[:, 2]"],
}

MODES = {
    "no grad": "no_grad()",
    "enable grad": "enable_grad()",
    "inference": "inference_mode()",
    "autocast": "autocast('cpu')",
    "attention back end": "sdpa_kernel(SDPBackend.MATH)",
}


def _setitem(tensor, index, value):
    """Dynamo cannot trace `operator.setitem`."""
    tensor[index] = value


#: The globals of a program.
NAMES = {
    "torch": torch,
    "F": functional,
    "aten": torch.ops.aten,
    "c10d": torch.ops._c10d_functional,
    "iadd": operator.iadd,
    "setitem": _setitem,
    "no_grad": torch.no_grad,
    "enable_grad": torch.enable_grad,
    "inference_mode": torch.inference_mode,
    "autocast": torch.autocast,
    "sdpa_kernel": sdpa_kernel,
    "SDPBackend": SDPBackend,
}

#: For each world size, the members of the groups "0", "1" and so on.
GROUPS = {
    2: [(0, 1), (0, 1)],
    3: [(0, 1, 2), (0, 1, 2), (0, 1), (1, 2)],
    4: [(0, 1, 2, 3), (0, 1, 2, 3), (0, 1), (2, 3), (0, 2), (1, 3)],
}


class Attributes(torch.nn.Module):
    """The `self` of a program."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4, 4))
        self.register_buffer("state", torch.ones(4, 4))
        self.linear = torch.nn.Linear(4, 4)
        self.norm = torch.nn.BatchNorm1d(4)


def make_inputs(features):
    """The arguments `a` to `d` of a program, all 4 by 4."""
    a, b, c, d = (torch.ones(4, 4) for _ in range(4))
    if "shared inputs" in features:
        flat = torch.ones(6, 4)
        a, b = flat[:4], flat[2:]
    if "strided inputs" in features:
        c = torch.ones(4, 8)[:, 2:6]
    return a, b, c, d.requires_grad_("autograd" in features)
