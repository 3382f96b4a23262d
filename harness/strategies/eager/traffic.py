"""The groups of a program, and its steps of communication.

Every rank takes its steps in the one order in which they are drawn, so none can hang.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from hypothesis import strategies as st

from schedproof.strategies.eager.ordering import Cells, OpenWork
from schedproof.strategies.eager.program import HOST, MAIN, EagerLine
from schedproof.strategies.eager.tensors import SHARE, LiveTensors, run_of

_COLLECTIVES = [
    "all_reduce",
    "broadcast",
    "all_gather_single",
    "reduce_scatter_single",
    "all_to_all_single",
    "all_gather",
    "reduce_scatter",
    "gather",
    "scatter",
    "reduce",
    "barrier",
]


@dataclass(frozen=True)
class _Group:
    name: str
    members: tuple[int, ...]
    nccl: bool
    #: NCCL makes its communicator at the first use, which then needs every member.
    lazy: bool


@dataclass
class _Call:
    #: By rank, without the closing bracket.
    texts: dict[int, str]
    reads: Sequence[Cells] = ()
    writes: Sequence[Cells] = ()
    #: A part of the text, and what a slip makes of it.
    slips: dict[str, str] = field(default_factory=dict)


class Traffic:
    def __init__(self, tensors: LiveTensors) -> None:
        self.tensors = tensors
        self.orderer = tensors.orderer
        self.pick = tensors.pick
        self._groups: list[_Group] = []
        self._numbers = count()

    def new_group(self, *, nccl: bool) -> None:
        everyone = self.orderer.everyone
        members = everyone if self.pick([True, False]) else tuple(sorted(self._some(everyone)))
        lazy = nccl and self.pick([True, False])
        group = _Group(f"{'nccl' if nccl else 'gloo'}{len(self._groups)}", members, nccl, lazy)
        self._groups.append(group)
        options = f'backend="{"nccl" if nccl else "gloo"}"'
        if nccl and not lazy:
            options += ', device_id=torch.device("cuda", rank)'
        self.orderer.say(f"{group.name} = dist.new_group({list(members)}, {options})")

    def collective(self) -> None:
        group, actor = self._group()
        kind, root = self.pick(_COLLECTIVES), self.pick(group.members)
        call = self._collective(kind, group, actor, root)
        self._launch(call, group, actor, self.pick(["async", "blocking"]))
        if kind == "reduce":  # It leaves anything at all in the tensors of the others.
            self.orderer.touch(actor, [], call.writes)
            self.orderer.say(f"if rank != {root}:\n    {call.writes[0]}.fill_(1)", actor)

    def future(self) -> None:
        group, actor = self._group()
        call = self._collective(self.pick(_COLLECTIVES[:2]), group, actor, group.members[0])
        self._launch(call, group, actor, self.pick(["future", "callback"]))

    def staged(self) -> None:
        """Gloo on device tensors, which it copies to the host and back on a stream of its own."""
        group = self.pick([group for group in self._groups if not group.nccl] or self._groups)
        stream = self.pick(self.tensors.streams)
        call = self._collective(self.pick(_COLLECTIVES[:2]), group, stream, group.members[0])
        self._launch(call, group, stream, self.pick(["async", "blocking"]))

    def functional(self) -> None:
        """The result is awaited by its first use."""
        group, actor = self._group()
        whole = SHARE * len(group.members)
        kind, options, read, written = self.pick(
            [
                ("all_reduce", '"sum"', SHARE, SHARE),
                ("all_gather_single", "0", SHARE, whole),
                ("reduce_scatter_single", '"sum", 0', whole, SHARE),
                ("all_to_all_single", "None, None", whole, whole),
            ]
        )
        source, target = self._two(actor, read, written)
        text = f"{target}.add_(funcol.{kind}({source}, {options}, {group.name})"
        call = _Call(dict.fromkeys(group.members, text), [source], [target])
        self._launch(call, group, actor, "blocking")

    def agreed_branch(self) -> None:
        """The members agree on a number, and by it they all call a collective or none does."""
        group, actor = self._group()
        flag = self.tensors.run(self.tensors.one(actor), 1)
        texts = dict.fromkeys(group.members, f"dist.all_reduce({flag}, group={group.name}")
        self._launch(_Call(texts, writes=[flag]), group, actor, "blocking")
        call = self._collective(self.pick(_COLLECTIVES[:4]), group, actor, group.members[0])
        self._launch(call, group, actor, "blocking", f"{flag}.item() % 2")

    def message(self) -> None:
        group, actor = self._group()
        sender, receiver = self._some(group.members)[:2]
        source, target = self._two(actor, SHARE, SHARE)
        style = self.pick(["work", "blocking"])
        prefix = "dist.i" if style == "work" else "dist."
        tag = self.pick([0, 1])
        options = f"group={group.name}, tag={tag}"
        texts = {
            sender: f"{prefix}send({source}, {receiver}, {options}",
            receiver: f"{prefix}recv({target}, {sender}, {options}",
        }
        slips = {f"tag={tag}": f"tag={1 - tag}"}
        self._launch(_Call(texts, [source], [target], slips), group, actor, style)

    def batch(self) -> None:
        group, actor = self._group()
        ring = list(group.members) if group.lazy else self._some(group.members)
        source, target = self._two(actor, SHARE, SHARE)
        texts = {}
        for place, rank in enumerate(ring):
            parts = [
                f"dist.P2POp(dist.isend, {source}, {ring[(place + 1) % len(ring)]}, {group.name})",
                f"dist.P2POp(dist.irecv, {target}, {ring[place - 1]}, {group.name})",
            ]
            texts[rank] = f"dist.batch_isend_irecv([{', '.join(parts[:: self.pick([1, -1])])}]"
        self._launch(_Call(texts, [source], [target]), group, actor, "batch")

    def wait(self) -> None:
        if works := self.orderer.unawaited():
            self.orderer.wait(self.pick(works), self.tensors.actor())

    def _group(self) -> tuple[_Group, str]:
        group = self.pick(self._groups)
        return group, self.pick(self.tensors.streams) if group.nccl else HOST

    def _some(self, ranks: Sequence[int]) -> list[int]:
        shuffled = self.orderer.draw(st.permutations(ranks))
        return shuffled[: self.pick(range(2, len(ranks) + 1))]

    def _two(self, actor: str, read: int, written: int) -> tuple[Cells, Cells]:
        first = self.tensors.one(actor)
        second = self.tensors.one(actor, besides=first)
        return self.tensors.run(first, read), self.tensors.run(second, written)

    def _collective(self, kind: str, group: _Group, actor: str, root: int) -> _Call:
        size = len(group.members)
        many_in = kind in (
            "reduce_scatter_single",
            "reduce_scatter",
            "scatter",
            "all_to_all_single",
        )
        many_out = kind in ("all_gather_single", "all_gather", "gather", "all_to_all_single")
        source, target = self._two(actor, SHARE * size**many_in, SHARE * size**many_out)
        reduction = f"op=dist.ReduceOp.{self.pick(['SUM', 'MAX'])}"
        sources, targets = f"list({source}.chunk({size}))", f"list({target}.chunk({size}))"

        def arguments(rank: int) -> str:
            return {
                "all_reduce": f"{target}, {reduction}, ",
                "broadcast": f"{target}, src={root}, ",
                "reduce": f"{target}, dst={root}, {reduction}, ",
                "all_gather_single": f"{target}, {source}, ",
                "all_gather": f"{targets}, {source}, ",
                "reduce_scatter_single": f"{target}, {source}, {reduction}, ",
                "reduce_scatter": f"{target}, {sources}, {reduction}, ",
                "all_to_all_single": f"{target}, {source}, ",
                "gather": f"{source}, {targets if rank == root else None}, dst={root}, ",
                "scatter": f"{target}, {sources if rank == root else None}, src={root}, ",
                "barrier": "",
            }[kind]

        texts = {rank: f"dist.{kind}({arguments(rank)}group={group.name}" for rank in group.members}
        if kind == "all_to_all_single" and self.pick([False, True]):
            for rank in group.members:
                gives = [1 + (rank + 2 * peer) % SHARE for peer in group.members]
                takes = [1 + (peer + 2 * rank) % SHARE for peer in group.members]
                taken = run_of(target.tensor, min(target.indices), sum(takes))
                given = run_of(source.tensor, min(source.indices), sum(gives))
                texts[rank] = f"dist.{kind}({taken}, {given}, {takes}, {gives}, group={group.name}"
        slips = {reduction: "op=dist.ReduceOp.MIN"}
        if kind in ("all_reduce", "broadcast"):
            slips[f"({target}"] = f"({run_of(target.tensor, min(target.indices), SHARE - 1)}"
            slips[f"src={root}"] = f"src={group.members[group.members.index(root) - 1]}"
        reads = [source] if many_in or many_out else []
        return _Call(texts, reads, [target] if kind != "barrier" else [], slips)

    def _launch(
        self, call: _Call, group: _Group, actor: str, style: str, condition: str = ""
    ) -> None:
        name = f"work{next(self._numbers)}"
        ranks = tuple(sorted(call.texts))
        self.orderer.prepare(actor, call.reads, call.writes)
        self.orderer.note(actor if style == "blocking" else name, call.reads, call.writes)
        if style != "blocking":
            each = f"part_of_{name}"
            self.orderer.works[name] = OpenWork(
                wait=f"for {each} in {name}:\n    {each}.wait()"
                if style == "batch"
                else f"{name}.wait()",
                variables=(name, each) if style == "batch" else (name,),
                ranks=ranks,
                blocks_host=actor == HOST,
            )
            if ranks == self.orderer.everyone:
                self.orderer.follow(name, actor)
        future = ", async_op=True).get_future()"
        ending = {
            "async": ", async_op=True)",
            "future": future,
            "callback": f"{future}.then(lambda done: done.value()[0].mul_(3))",
        }.get(style, ")")
        for start in dict.fromkeys(call.texts.values()):
            text = f"{'' if style == 'blocking' else f'{name} = '}{start}{ending}"
            line = EagerLine(
                text=text,
                ranks=tuple(rank for rank in ranks if call.texts[rank] == start),
                stream=MAIN if actor == HOST else actor,
                condition=condition,
                role="launches",
                work=name,
                slips=tuple(text.replace(*slip) for slip in call.slips.items() if slip[0] in text),
            )
            self.orderer.lines.append(line)
