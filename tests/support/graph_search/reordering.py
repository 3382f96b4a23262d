"""Random moves that keep each node below its inputs, and know nothing else about the nodes."""


def order_of(graph):
    return [node.name for node in graph.graph.nodes]


def put_in_order(graph, names):
    nodes = {node.name: node for node in graph.graph.nodes}
    for name in names[:-1]:
        nodes[names[-1]].prepend(nodes[name])


def move(graph, rng):
    """Lift a node with what it needs, or sink it with what needs it. Most moves are short."""
    nodes = [node for node in graph.graph.nodes if node.op not in ("placeholder", "output")]
    for _ in range(8):
        distance = rng.choice([1, 1, 2, 2, 3, 4, 6, 12])
        start = rng.randrange(max(1, len(nodes) - distance))
        span, lift = nodes[start : start + distance + 1], rng.random() < 0.5
        moved = []
        for node in reversed(span) if lift else span:
            tied = node.users if lift else node.all_input_nodes
            if not moved or any(each in moved for each in tied):
                moved.append(node)
        if rest := [node for node in span if node not in moved]:
            for node in reversed(moved):
                if lift:
                    rest[0].prepend(node)
                else:
                    rest[-1].append(node)
            return
