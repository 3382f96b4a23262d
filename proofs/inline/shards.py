"""What `shards` asks: the index functions are right for sizes that divide, and these sizes do."""

from collections.abc import Iterator

from schedproof.proofs.inline.goals import GROUP, Goal, degree, rank
from schedproof.proofs.smt.symbolic import Int, as_int, below, implies, variables
from schedproof.proofs.smt.tracing import trace
from schedproof.specs.inline import steps as s


def size_faults(steps: s.Steps) -> Iterator[str]:
    """Where this model falls outside what the obligations take as given."""
    present = set()
    paired = [region for region in steps.regions if isinstance(region, s.TensorRegion)]
    enclosing = tuple(f"{path}." for region in paired for path in region.modules)
    for region in steps.regions:
        sizes: dict[str, int] = {}
        match region:
            case s.TensorRegion(columns=columns, row=row, heads=heads):
                axis, sizes = "tp", {f"outputs of {c.name}": c.out_features for c in columns}
                sizes[f"inputs of {row.name}"] = row.in_features
                for packed in (column for column in columns if column.blocks):
                    sizes[f"outputs in a block of {packed.name}"] = packed.blocks[0]
                    alike = set(packed.blocks) == {row.in_features}
                    if not alike or sum(packed.blocks) != packed.out_features:
                        yield (
                            f"in {region.class_name}, {packed.name} is not made of blocks that "
                            f"are as wide as the inputs of {row.name}"
                        )
                if heads:
                    sizes |= {"query heads": heads.query, "KV heads": heads.kv}
                    if heads.kv < 1 or heads.query % heads.kv:
                        yield f"in {region.class_name}, the KV heads do not divide the query heads"
            case s.LayerRegion():
                axis, sizes = "tp", {region.split: region.size}
                if any(path.startswith(enclosing) for path in region.modules):
                    yield f"a {region.class_name} is split on its own inside another split module"
            case s.ExpertRegion():
                axis, sizes = "ep", {"experts": region.experts}
            case _:
                axis = region.axis if isinstance(region, s.ModelRegion) else "cp"
        present.add((axis, isinstance(region, s.ModelRegion)))
        if region.degree != getattr(steps, axis) or region.degree < 2:
            yield f"{region.class_name} is split {region.degree} ways, and {axis} is not"
            continue
        for what, size in sizes.items():
            if size % region.degree:
                name = region.class_name
                yield f"{axis}={region.degree} does not divide the {size} {what} of {name}"
    for axis in ("tp", "ep", "cp"):
        for whole_model in (False,) if axis == "tp" else (False, True):
            if getattr(steps, axis) > 1 and (axis, whole_model) not in present:
                yield f"{axis} has no region for {'the model' if whole_model else 'any layer'}"


def index_goals(steps: s.Steps) -> Iterator[Goal]:
    each, width, group, item = variables("per_rank width queries_per_kv item")
    given = [*GROUP, each >= 1, width >= 1]

    def bounds(size: Int, of_rank: Int) -> tuple[Int, Int]:
        start, stop = (trace(f, size, of_rank, degree).value for f in (s.shard_start, s.shard_stop))
        return as_int(start), as_int(stop)

    if steps.tp > 1 or steps.ep > 1:
        size = degree * each * width
        start, stop = bounds(size, rank)
        tiles = implies(rank == 0, start == 0) & implies(rank == degree - 1, stop == size)
        tiles &= (start < stop) & implies(rank + 1 < degree, stop == bounds(size, rank + 1)[0])
        yield Goal("shards", "the shards tile each weight", "shard_start", tiles, given)
        aligned = (start == rank * each * width) & (stop == start + each * width)
        yield Goal("shards", "a shard holds whole heads", "shard_stop", aligned, given)
    if steps.tp > 1:
        kv, queries = degree * each, degree * each * group
        whole = trace(s.kv_head, bounds(queries, rank)[0] + item, queries, kv)
        local = trace(s.kv_head, item, each * group, each)
        meets = whole.defined & local.defined & (whole.value == bounds(kv, rank)[0] + local.value)
        hypotheses = [*given, group >= 1, below(item, each * group)]
        yield Goal("shards", "a query head meets its own KV head", "kv_head", meets, hypotheses)
    paired = [region for region in steps.regions if isinstance(region, s.TensorRegion)]
    if any(column.blocks for region in paired for column in region.columns):
        # The stock code takes feature `item` of each equal block, of the whole as of a shard.
        size, (block,) = degree * each, variables("block")
        there = trace(s.block_in_whole, block * size, size, rank, degree).value + item
        here = trace(s.block_in_shard, block * size, degree).value + item
        meets = (here == block * each + item) & (
            there == block * size + bounds(size, rank)[0] + item
        )
        sentence = "each packed block keeps the features that the row keeps"
        yield Goal(
            "shards", sentence, "block_in_whole", meets, [*given, block >= 0, below(item, each)]
        )
    if steps.ep > 1:
        total = degree * each
        owner, place = (trace(f, item, total, degree) for f in (s.expert_rank, s.local_expert))
        back = bounds(total, owner.value)[0] + place.value == item
        paired = below(owner.value, degree) & below(place.value, each) & back
        sentence = "experts and pairs (rank, local id) match one to one"
        goal = owner.defined & place.defined & paired
        yield Goal("shards", sentence, "expert_rank", goal, [*given, below(item, total)])
