import torch

from schedproof.specs.fx.schemas import of_operator


def test_every_registered_operator_has_effects():
    """A file may name any of them. No schema is believed that the dispatcher does not hold."""
    believed = set()
    for schema in torch._C._jit_get_all_schemas():
        packet = schema.name.replace("::", ".")
        for name in (packet, f"{packet}.{schema.overload_name or 'default'}"):
            if not of_operator(f"torch.ops.{name}", ()).opaque:
                believed.add(name)
    assert {"aten.add", "aten.eq.Tensor", "aten.sort.default"} <= believed
    assert not believed & {"aten.cpu.default", "aten._no_grad_normal_", "aten.eq", "aten.sort"}
