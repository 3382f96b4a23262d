"""Synthetic plans for the benchmarks, as plain data in the plan file's format."""


def expert_layers(tasks, *, ranks=16, lanes=24, tiles=8, short=False):
    """Layers of dispatch, matmul and combine over `ranks`, with buffers reused between layers.

    With `short`, one matmul in the middle waits for one signal too few, and so races.
    """
    per_layer = ranks * (2 * ranks * tiles + lanes)
    layers = max(1, round(tasks / per_layer))
    rows = ranks * tiles
    declared, queues = [], {}

    def add(queue, **task):
        declared.append(task)
        queues.setdefault(queue, []).append(task["id"])

    for layer in range(layers):
        for rank in range(ranks):
            for slot in range(rows):
                peer, row = slot % ranks, rank * tiles + slot // ranks
                add(
                    f"r{rank}.vector{slot % lanes}",
                    id=f"l{layer}.r{rank}.dispatch{slot}",
                    **({"waits": {f"l{layer - 1}.r{rank}.back": rows}} if layer else {}),
                    reads=[[f"r{rank}.tokens{layer % 2}", slot * 128, (slot + 1) * 128]],
                    writes=[[f"r{peer}.received", row * 128, (row + 1) * 128]],
                    signals=[f"l{layer}.r{peer}.arrived"],
                )
        for rank in range(ranks):
            for lane in range(lanes):
                is_short = short and (layer, rank, lane) == (layers // 2, ranks // 2, 0)
                add(
                    f"r{rank}.cube{lane}",
                    id=f"l{layer}.r{rank}.matmul{lane}",
                    waits={f"l{layer}.r{rank}.arrived": rows - is_short},
                    reads=[f"r{rank}.received"],
                    accumulates=[f"r{rank}.product"],
                    signals=[f"l{layer}.r{rank}.multiplied"],
                )
            for slot in range(rows):
                peer, row = slot % ranks, rank * tiles + slot // ranks
                add(
                    f"r{rank}.vector{slot % lanes}",
                    id=f"l{layer}.r{rank}.combine{slot}",
                    waits={f"l{layer}.r{rank}.multiplied": lanes},
                    reads=[[f"r{rank}.product", slot * 128, (slot + 1) * 128]],
                    writes=[[f"r{peer}.tokens{1 - layer % 2}", row * 128, (row + 1) * 128]],
                    signals=[f"l{layer}.r{peer}.back"],
                )
    return {"format": "schedproof-plan", "version": 1, "tasks": declared, "queues": queues}
