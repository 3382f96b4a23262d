"""The strategy `fx_rewrites`.

A graph is a list of steps, and each step is an idiom that can be written in several forms. The
graph before the pass has each in its original form. Every list is valid, so shrinking keeps it so.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis import strategies as st
from torch import fx

from schedproof.specs.errors import InputError
from schedproof.strategies.rewrites import buckets, local
from schedproof.strategies.rewrites.tracer import Tracer, numel, shape


class Idiom(NamedTuple):
    write: Callable[[Tracer, fx.Node, fx.Node, str], list[fx.Node]]
    sound: Sequence[str]
    spoiled: Sequence[str]
    #: Whether it deals its operands' rows out among the ranks.
    shards: bool = False


_PACKING = ("offset", "order", "dtype")
_BUCKETS = ("bucketed", "coalesced")
#: Simplest first.
IDIOMS = {
    idiom.write.__name__: idiom
    for idiom in (
        Idiom(local.transpose, ["permuted"], ["layout"]),
        Idiom(local.half_of_the_rows, ["split"], ["offset"]),
        Idiom(local.matmul, ["transposed-twice"], ["layout"]),
        Idiom(local.repeated_call, ["merged"], ["dtype"]),
        Idiom(local.write, ["functional"], ["offset", "lost-write"]),
        Idiom(local.write_to_a_copy, ["functional"], ["lost-copy"]),
        Idiom(local.reads_around_a_write, [], ["stale-read"]),
        Idiom(local.scatter, ["in-place"], ["offset", "lost-copy"]),
        Idiom(local.padding, ["padded"], ["offset"]),
        Idiom(local.draws, ["moved"], ["merged-draws", "order"]),
        Idiom(local.dead_code, ["removed"], ["lost-draw"]),
        Idiom(local.broadcast, ["in-place"], ["root"]),
        Idiom(local.exchange, ["flat"], ["lost-collective"], shards=True),
        Idiom(
            buckets.all_reduces,
            [*_BUCKETS, "in-place"],
            [*_PACKING, "reduction", "lost-copy", "lost-collective"],
        ),
        Idiom(buckets.all_gathers, [*_BUCKETS, "in-place"], [*_PACKING, "layout", "lost-copy"]),
        Idiom(buckets.reduce_scatters, _BUCKETS, [*_PACKING, "reduction", "layout"], shards=True),
        Idiom(buckets.mixed_all_gathers, ["bucketed"], ["offset", "order", "misread"]),
    )
}
_MOST_ELEMENTS = 64


class IdiomUse(NamedTuple):
    idiom: str
    #: How the graph after the pass writes it.
    form: str
    #: Each picks an operand, counting back from the latest.
    first: int = 0
    second: int = 1


@dataclass(frozen=True, kw_only=True, repr=False)
class DrawnRewrite:
    """Each rank's graph before a pass and after it."""

    steps: Sequence[IdiomUse]
    before: list[fx.GraphModule]
    after: list[fx.GraphModule]
    #: The mistake, such as "all_reduces: offset", or None. It may be harmless.
    mistake: str | None

    def __repr__(self) -> str:
        return f"written({list(self.steps)}, world_size={len(self.before)})"


def fx_rewrites(
    *, spoiled: bool | None = None, max_steps: int = 6, world_size: int = 2
) -> st.SearchStrategy[DrawnRewrite]:
    """Graphs with views, writes, draws and collectives on the group "0", and rewrites of them.

    A rewrite buckets, merges, removes and reinplaces. A `spoiled` one also makes one mistake.
    """
    if max_steps < 1 or world_size < 1:
        raise InputError("fx_rewrites needs a max_steps and a world_size of 1 or more")

    def uses(forms: Callable[[Idiom], Sequence[str]]) -> st.SearchStrategy[IdiomUse]:
        pairs = [(name, form) for name, idiom in IDIOMS.items() for form in forms(idiom)]
        picks = st.integers(0, 7)
        return st.builds(
            lambda pair, *operands: IdiomUse(*pair, *operands), st.sampled_from(pairs), picks, picks
        )

    sound = uses(lambda idiom: ["original", *idiom.sound])
    with_a_mistake = st.builds(
        lambda steps, mistake, at: [*steps[:at], mistake, *steps[at:]],
        st.lists(sound, max_size=max_steps - 1),
        uses(lambda idiom: idiom.spoiled),
        st.integers(0, max_steps - 1),
    )
    without = st.lists(sound, min_size=1, max_size=max_steps)
    lists = without | with_a_mistake if spoiled is None else with_a_mistake if spoiled else without
    return lists.map(lambda steps: written(steps, world_size=world_size))


def written(steps: Sequence[IdiomUse], *, world_size: int = 2) -> DrawnRewrite:
    originals = [step._replace(form="original") for step in steps]
    before, after = (
        [_graph(side, rank, world_size) for rank in range(world_size)]
        for side in (originals, steps)
    )
    mistakes = (f"{s.idiom}: {s.form}" for s in steps if s.form in IDIOMS[s.idiom].spoiled)
    return DrawnRewrite(steps=steps, before=before, after=after, mistake=next(mistakes, None))


def _graph(steps: Sequence[IdiomUse], rank: int, world_size: int) -> fx.GraphModule:
    g = Tracer(rank, world_size)
    for index, step in enumerate(steps):
        idiom = IDIOMS[step.idiom]
        # Every form gives results of the same shapes, so both graphs pick the same operands.
        fitting = [
            node
            for node in reversed(g.tensors)
            if node.op == "placeholder"
            or (
                numel(node) <= _MOST_ELEMENTS and not (idiom.shards and shape(node)[0] % world_size)
            )
        ]
        a, b = (fitting[pick % len(fitting)] for pick in (step.first, step.second))
        g.prefix = f"{'old' if step.form == 'original' else 'new'}{index}"
        g.tensors += idiom.write(g, a, b, step.form)
    return g.module()
