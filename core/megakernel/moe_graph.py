"""The MoE layer's operators, and the events between them."""

from schedproof.core.megakernel.graph import Barriers, Filler, Graph, SplitSpec, Wiring
from schedproof.specs.megakernel.moe import MoeSizes
from schedproof.specs.plan.columns import Ints

# The events that follow the final join, by their distance from it.
_TERMINATED, _READY, _COMPLETED = 1, 3, 11


def wired_graph(sizes: MoeSizes, *, join: int) -> Graph:
    """The layer's operators, wired expert by expert.

    Event 0 is the start. Then come one event per global expert (its rows have arrived), three per
    local expert (first matmul, activation and second matmul are done), and the final join.
    """
    local, cores = sizes.local_experts, sizes.cube_cores
    experts = sizes.ranks * local
    arrived = 1
    first_done, activated, second_done = (1 + experts + k * local for k in range(3))
    joined = experts * sizes.combine.tiles + (2 * local * cores if sizes.backward else 0)

    def dispatch(index: Ints, rank: int) -> Wiring:
        entry = index // sizes.dispatch.tiles
        expert = rank * local + entry % local if sizes.pull else entry
        return Wiring(0, arrived + expert, sizes.ranks * sizes.dispatch.tiles)

    def per_expert(tasks: int, waits: int, triggers: int) -> Filler:
        """`tasks` in a row for each local expert, from one family of events to another."""

        def fill(index: Ints, rank: int) -> Wiring:
            expert = index // tasks % local
            awaited = waits + expert + (rank * local if waits == arrived else 0)
            if triggers == join:
                return Wiring(awaited, join, joined)
            return Wiring(awaited, triggers + expert, tasks)

        return fill

    graph = Graph(sizes.layout())
    by_rows, by_second_input = SplitSpec(((0, 0),)), SplitSpec(((1, 0),))
    first, activation, second = (
        ("act_grad", "swiglu_grad", "gate_grad")
        if sizes.backward
        else ("up_proj", "swiglu", "down_proj")
    )
    graph.add("dispatch", dispatch, split=SplitSpec())
    for name, after, split, filler in (
        (first, "dispatch", by_rows, per_expert(cores, arrived, first_done)),
        (activation, first, by_rows, per_expert(sizes.swiglu.tiles, first_done, activated)),
        (second, activation, by_rows, per_expert(cores, activated, second_done)),
        ("combine", second, by_second_input, per_expert(sizes.combine.tiles, second_done, join)),
    ):
        graph.add(name, filler, split=split, after=[after])
    if sizes.backward:
        # The gradient's rows, which are split, are the left factor under EOI.
        split = by_rows if sizes.options.weight_layout == "EOI" else by_second_input
        for name, after, waits in (
            ("w2_grad", "dispatch", arrived),
            ("w1_grad", second, second_done),
        ):
            graph.add(name, per_expert(cores, waits, join), split=split, after=[after])
    graph.barriers = Barriers(ready=join + _READY, completion=join + _COMPLETED)
    graph.add(
        "terminate",
        lambda index, rank: Wiring(join, join + _TERMINATED, 1),
        split=SplitSpec(),
        after=list(graph.operators),
    )
    return graph
