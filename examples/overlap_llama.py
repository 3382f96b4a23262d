"""Traces an FSDP Llama training step, overlaps its collectives, and proves the new order.

Run it from the repository's root: python -m examples.overlap_llama
"""

import shutil

from torch.fx import GraphModule

from examples.models import fsdp_graph
from schedproof import Report, checked, snapshot
from schedproof.core.overlap import AutoOverlapPass, PassConfig


def waits_behind_work(module: GraphModule) -> tuple[int, int]:
    """How many waits have a matrix product between them and their launch, and how many exist."""
    products, seen, waits = 0, {}, []
    for node in module.graph.nodes:
        products += str(node.target) in ("aten.mm.default", "aten.bmm.default")
        seen[node] = products
        if "wait_tensor" in str(node.target):
            waits.append(products > seen[node.args[0]])
    return sum(waits), len(waits)


def main() -> Report:
    module = fsdp_graph("llama", layers=2).gm
    before, gate = snapshot(module), checked(AutoOverlapPass())
    gate(module, PassConfig(enable_overlap=True))
    (old, _), (new, total) = waits_behind_work(before), waits_behind_work(module)
    print(f"A 2-layer FSDP Llama step has {len(module.graph.nodes)} nodes and {total} collectives.")
    print(f"Collectives in flight during a matrix product: {old} before the pass, {new} after.")
    print(gate.report.summary(width=shutil.get_terminal_size().columns))
    return gate.report


if __name__ == "__main__":
    raise SystemExit(0 if main() else 1)
