"""What the stock `torch.nn` modules do, in the mode that they are in now."""

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.modules import module as hooks

from schedproof.specs.fx.records import Layer


def _classes(names: str) -> frozenset[type]:
    """`Conv*` stands for `Conv1d`, `Conv2d` and `Conv3d`."""
    return frozenset(
        getattr(nn, name.replace("*", f"{n}d")) for name in names.split() for n in "123"
    )


_PURE = _classes(
    "Linear Bilinear Conv* ConvTranspose* LayerNorm GroupNorm RMSNorm MaxPool* AvgPool* "
    "AdaptiveAvgPool* AdaptiveMaxPool* ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU GELU SiLU Mish GLU "
    "Sigmoid LogSigmoid Tanh Hardtanh Hardswish Hardsigmoid Softplus Softsign Softmax LogSoftmax "
    "Threshold Upsample ZeroPad* ConstantPad* ReflectionPad* ReplicationPad* CosineSimilarity "
    "MSELoss L1Loss SmoothL1Loss HuberLoss CrossEntropyLoss NLLLoss BCELoss BCEWithLogitsLoss"
)
_VIEWS = _classes("Identity Flatten Unflatten")
_DROPOUTS = _classes("Dropout Dropout*")
_NORMS = _classes("BatchNorm* InstanceNorm*")
_RECURRENT = _classes("RNN LSTM GRU")


def layer_of(module: nn.Module, path: str) -> Layer | None:
    """None unless only PyTorch's own code runs: a subclass or a hook may do anything."""
    if not all(map(_is_plain, module.modules())):
        return None
    kind, in_place = type(module), bool(getattr(module, "inplace", False))
    if kind in _PURE:
        return Layer(in_place, many=getattr(module, "return_indices", False))
    if kind in _VIEWS:
        return Layer(aliases=True)
    if kind in _DROPOUTS:
        draws = bool(module.training and module.p)
        return Layer(in_place, aliases=True, random=draws)
    if kind in _NORMS:
        tracks = module.training or (not module.track_running_stats and "Instance" in kind.__name__)
        return Layer(updates=tuple(name for name, _ in module.named_buffers(path) if tracks))
    if kind is nn.Embedding:
        return Layer(updates=() if module.max_norm is None else (f"{path}.weight",))
    if kind in _RECURRENT or kind is nn.MultiheadAttention:
        return Layer(random=bool(module.training and module.dropout), many=True)
    return None


def _is_plain(module: nn.Module) -> bool:
    tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or hooks._global_forward_hooks
        or hooks._global_forward_pre_hooks
        or "forward" in vars(module)
        # A weight that is neither a parameter nor a buffer is not among the module's state.
        or any(isinstance(held, torch.Tensor) for held in vars(module).values())
        # Arithmetic on a subclass such as DTensor may communicate.
        or any(type(t) not in (torch.Tensor, nn.Parameter, FakeTensor) for t in tensors)
    )
