"""The overlap pass keeps what each wait does, among sends, batches and coalesced work."""

import operator
import random
from collections import Counter

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.specs.fx.snapshot import snapshot_graph
from tests.support.fx import aten, batch, c10d, check, graph, order, receive, reduce, send, wait
from tests.support.limits import sampled


def drawn_graph(draw):
    """Each launch is soon waited for, through a result or through what it was handed."""
    nodes = {
        "top": (aten.slice.Tensor, "%x", 0, 0, 2),
        "bottom": (aten.slice.Tensor, "%x", 0, 2, 4),
        "either": (aten.type_as.default, "%z", "%z"),
    }
    tensors = ["top", "bottom", "z", "either"]
    for n in range(draw.randrange(2, 7)):
        a, b = (f"%{name}" for name in draw.sample(tensors, 2))
        p, q, c = f"p{n}", f"q{n}", f"c{n}"
        scatter = (c10d.reduce_scatter_tensor_coalesced.default, [a, b], "sum", 1, "0")
        items = {p: (operator.getitem, f"%{c}", 0), q: (operator.getitem, f"%{c}", 1)}
        launch, waited = draw.choice(
            [
                ({p: send(a, 1)}, [p]),
                ({p: send(a, 1)}, [a[1:]]),
                ({p: receive(a, 1)}, [p]),
                ({p: reduce(a)}, [p, p]),
                (batch(c, (p, "isend", 1, a), (q, "irecv", 1, b)), draw.choice([[p, q], [q]])),
                (batch(c, (p, "isend", 1, a)), [a[1:]]),
                ({c: scatter, **items}, [p, q]),
            ]
        )
        nodes |= launch | {f"w{n}_{i}": wait(f"%{name}") for i, name in enumerate(waited)}
        if "isend" not in str(launch):
            tensors.append(f"w{n}_0")
        work = draw.choice([aten.neg.default, aten.neg_.default])
        nodes[f"n{n}"] = (work, f"%{draw.choice(tensors)}")
    return graph(**nodes)


def test_what_is_proved_under_a_transport_stays_so():
    seen = Counter()
    for seed in sampled(range(1500), every=30):
        draw = random.Random(seed)
        before = drawn_graph(draw)
        config = PassConfig(cost=lambda _, draw=draw: draw.randrange(9), max_memory_growth=None)
        after = AutoOverlapPass().run(snapshot_graph(before), config)
        for transport in ("gloo", "nccl"):
            if check(before, engine="graph", transport=transport):
                report = check(after, before, engine="graph", transport=transport)
                assert report, (seed, order(before), order(after), str(report))
                seen[transport] += order(after) != order(before)
    assert min(seen["gloo"], seen["nccl"]) > 5
