"""Pipeline schedules that are valid by construction."""

from graphlib import TopologicalSorter

from hypothesis import strategies as st

from schedproof.specs.errors import InputError
from schedproof.specs.pipeline.actions import Action, Cell, cell_text
from schedproof.specs.pipeline.schedule import PipelineSchedule


def pipeline_schedules(
    *,
    max_ranks: int = 4,
    max_stages_per_rank: int = 2,
    max_microbatches: int = 4,
    comms: bool | None = None,
) -> st.SearchStrategy[PipelineSchedule]:
    """Looped and V-shaped pipelines, with whole, split and overlapped backwards.

    `comms` says whether the rows hold sends, receives and FSDP actions; None draws both forms.
    The rows are cut from one serial run, so they are safe under every transport, and torch
    loads them as they are.
    """
    if min(max_ranks, max_stages_per_rank, max_microbatches) < 1:
        raise InputError("max_ranks, max_stages_per_rank and max_microbatches must be at least 1")
    return _schedules(max_ranks, max_stages_per_rank, max_microbatches, comms)


@st.composite
def _schedules(
    draw: st.DrawFn, max_ranks: int, max_rounds: int, max_microbatches: int, comms: bool | None
) -> PipelineSchedule:
    ranks = draw(st.integers(min(2, max_ranks) if comms else 1, max_ranks))
    rounds, v_shaped = draw(st.integers(1, max_rounds)), draw(st.booleans())
    rank_of = [
        ranks - 1 - rank if v_shaped and lap % 2 else rank
        for lap in range(rounds)
        for rank in range(ranks)
    ]
    microbatches = draw(st.integers(1, max_microbatches))
    backwards = [draw(st.sampled_from("BI")) for _ in rank_of]
    comms = draw(st.booleans()) if comms is None else comms
    rows: list[list[Cell]] = [[] for _ in range(ranks)]
    for cell in _serial_run(draw, _dependencies(backwards, microbatches), rank_of):
        rows[rank_of[cell[0].stage]].append(cell)
        for launch in _launches(cell, rank_of) if comms else ():
            rows[rank_of[launch.stage]].append((launch,))
    sharded = comms and draw(st.booleans())
    for stage, rank in enumerate(rank_of if comms else ()):
        rows[rank].append((Action(stage, "REDUCE_GRAD"),))
        if sharded:
            rows[rank].insert(0, (Action(stage, "UNSHARD"),))
            rows[rank].append((Action(stage, "RESHARD"),))
    return PipelineSchedule(map(cell_text, row) for row in rows)


def _dependencies(backwards: list[str], microbatches: int) -> dict[Action, list[Action]]:
    needs: dict[Action, list[Action]] = {}
    last = len(backwards) - 1
    for microbatch in range(microbatches):
        for stage, kind in enumerate(backwards):
            forward, backward = Action(stage, "F", microbatch), Action(stage, kind, microbatch)
            needs[forward] = [Action(stage - 1, "F", microbatch)] if stage else []
            needs[backward] = [forward]
            if stage < last:
                needs[backward].append(Action(stage + 1, backwards[stage + 1], microbatch))
            elif microbatch:  # torch keeps the losses in the order of the last stage's forwards.
                needs[forward].append(Action(stage, "F", microbatch - 1))
            if kind == "I":
                needs[Action(stage, "W", microbatch)] = [backward]
    return needs


def _serial_run(
    draw: st.DrawFn, needs: dict[Action, list[Action]], rank_of: list[int]
) -> list[Cell]:
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    overlaps = draw(st.booleans())
    ready: list[Action] = []
    run = []
    while sorter.is_active():
        ready += sorter.get_ready()
        cell = [ready.pop(draw(st.integers(0, len(ready) - 1)))]
        rank = rank_of[cell[0].stage]
        partners = [other for other in ready if other.kind == "B" and rank_of[other.stage] == rank]
        if overlaps and cell[0].kind == "F" and partners:
            cell.append(partners[0])
            ready.remove(partners[0])
        sorter.done(*cell)
        run.append(tuple(cell))
    return run


def _launches(cell: Cell, rank_of: list[int]) -> list[Action]:
    launches = []
    for stage, kind, microbatch in cell:
        way, peer = ("F", stage + 1) if kind == "F" else ("B", stage - 1)
        if kind != "W" and 0 <= peer < len(rank_of) and rank_of[peer] != rank_of[stage]:
            launches.append(Action(stage, f"SEND_{way}", microbatch))
            launches.append(Action(peer, f"RECV_{way}", microbatch))
    return launches
