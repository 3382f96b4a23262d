"""Edits of FX graphs: a node moves, or a launch gets a wait.

What a wait finds, what is live and what is computed all follow from the nodes. So a copy is made of
those and read anew, and never of the rank program.
"""

from collections.abc import Callable, Iterator, Sequence

from schedproof.proofs.copies import TASKS_PER_NODE
from schedproof.proofs.hints.moves import inversions, moved, reversals
from schedproof.proofs.hints.search import Editor, with_edits
from schedproof.specs.edits import AddWait, Edit, Edits, MoveTask, OnEveryRank
from schedproof.specs.errors import InputError
from schedproof.specs.evidence import Overtaking
from schedproof.specs.fx.alike import DistinctGraph
from schedproof.specs.fx.records import NodeRecord, Ref, by_node
from schedproof.specs.ranks.lowering import prefix
from schedproof.specs.ranks.program import Launch, Operator, Program, Wait
from schedproof.specs.report import Finding, Report

_Graphs = Sequence[DistinctGraph]
#: In the name of a wait that an edit has added. The user has no name for it.
_ADDED = "the new wait for "
_FUNCTIONAL = "torch.ops._c10d_functional."


def with_graph_edits(report: Report, graphs: _Graphs, check: Callable[[_Graphs], Report]) -> Report:
    size = sum(len(graph.records) for graph in graphs)
    editor = Editor(candidates=_candidates, edited=_edited, check=check)
    return with_edits(report, graphs, editor, tasks=TASKS_PER_NODE * size)


def _split(graphs: _Graphs, task: str) -> tuple[int, str]:
    if len(graphs) == 1:
        return 0, task
    rank, _, name = task.partition(":")
    return int(rank.removeprefix("rank")), name


def _candidates(graphs: _Graphs, finding: Finding) -> Iterator[Edits]:
    """Ranks that run the same code have the same fault, and a finding names it on one of them."""
    seen = finding.evidence
    pairs = list(inversions(seen))
    if isinstance(seen, Overtaking) and len(tasks := finding.tasks) == 2:
        pairs = [(tasks[0], tasks[1])]
    for first, then in pairs:
        (rank, first), (other, then) = _split(graphs, first), _split(graphs, then)
        start, race = prefix(rank, len(graphs)), finding.code == "race"
        if rank != other:
            continue
        for edit in _orderings(graphs[rank].program, first, then, race=race):
            if start and finding.count > 1 and isinstance(seen, Overtaking):
                yield (OnEveryRank(edit),)
            if isinstance(edit, MoveTask):
                yield (MoveTask(start + edit.task, edit.side, start + edit.anchor),)
            else:
                yield (AddWait(start + edit.launch, start + edit.task),)


def _orderings(
    program: Program, first: str, then: str, *, race: bool
) -> Iterator[MoveTask | AddWait]:
    """The ways to have `first` end before `then` starts."""
    operators = {each.name: each for each in program.operators() if _ADDED not in each.name}
    if first not in operators or then not in operators:
        return
    order = list(operators)
    if race:  # the program's order is the one that is meant, and the other changes the numbers
        first, then = sorted((first, then), key=order.index)
    if order.index(first) > order.index(then):
        yield from (move for (move,) in reversals(first, then))
    elif isinstance(operators[first], Launch):
        waits = [name for name, each in operators.items() if _waits_for(each, first)]
        for wait in dict.fromkeys(waits[:1] + waits[-1:]):
            yield from (move for (move,) in reversals(wait, then))
        yield AddWait(first, then)


def _waits_for(operator: Operator, launch: str) -> bool:
    if not isinstance(operator, Wait):
        return False
    return launch in operator.awaits or any(each.launch == launch for each in operator.finds)


def _edited(graphs: _Graphs, edit: Edit) -> _Graphs:
    if isinstance(edit, OnEveryRank):
        distinct = {graph: _graph(graph, edit.edit) for graph in dict.fromkeys(graphs)}
        return [distinct[graph] for graph in graphs]
    assert isinstance(edit, MoveTask | AddWait)
    rank, task = _split(graphs, edit.task)
    own: MoveTask | AddWait
    if isinstance(edit, MoveTask):
        own = MoveTask(task, edit.side, _split(graphs, edit.anchor)[1])
    else:
        own = AddWait(_split(graphs, edit.launch)[1], task)
    return [*graphs[:rank], _graph(graphs[rank], own), *graphs[rank + 1 :]]


def _graph(graph: DistinctGraph, edit: MoveTask | AddWait) -> DistinctGraph:
    by_name = by_node(graph.records)
    names, nodes = list(by_name), list(by_name.values())
    if not {edit.task, edit.anchor if isinstance(edit, MoveTask) else edit.launch} <= set(names):
        raise InputError("some rank lacks these nodes")
    if isinstance(edit, MoveTask):
        nodes = [nodes[index] for index in moved(names, edit)]
    else:
        nodes.insert(names.index(edit.task), [_wait(by_name[edit.launch][-1], edit.task)])
    records = [record for node in nodes for record in node]
    if _signature(records) != _signature(graph.records):
        raise InputError("the inputs keep their order, and the output stays last")
    return DistinctGraph(records)


def _signature(records: Sequence[NodeRecord]) -> list[str]:
    return [*(each.name for each in records if each.kind == "placeholder"), records[-1].name]


def _wait(launch: NodeRecord, before: str) -> NodeRecord:
    is_list = "coalesced" in launch.target or "batch" in launch.target
    if is_list or not launch.target.startswith(_FUNCTIONAL):
        raise InputError("wait_tensor takes the one tensor of a functional collective")
    return NodeRecord(
        f"{_ADDED}{launch.name} before {before}",
        "call_function",
        f"{_FUNCTIONAL}wait_tensor.default",
        args=(Ref(launch.name),),
        inputs=(launch.name,),
        meta=launch.meta,
    )
