"""Draws pipeline files: safe tables, after a few edits that may or may not break them."""

import re
from typing import NamedTuple

from hypothesis import strategies as st

from schedproof.strategies import pipeline_schedules

_WIDE = ("UNSHARD", "RESHARD", "REDUCE_GRAD")
_COMPUTE = re.compile(r"\d+[FBIW]\d+|\(.*")


class DrawnFile(NamedTuple):
    text: str
    #: Those of the table before its edits.
    ranks: int
    stages: int
    microbatches: int


@st.composite
def pipeline_files(draw):
    rng = draw(st.randoms(use_true_random=True))
    rounds = draw(st.sampled_from([2, 2, 4]))  # torch keeps three stages of a rank gathered
    comms = draw(st.sampled_from([True, True, False]))
    tables = pipeline_schedules(
        max_stages_per_rank=rounds, max_microbatches=6 // rounds + 1, comms=comms
    )
    # Hypothesis favours the smallest tables, in which little can go wrong.
    pair = draw(st.lists(tables.filter(lambda table: len(table.rows) > 1), min_size=2, max_size=2))
    table = max(pair, key=lambda table: sum(map(len, table.rows)))
    actions = [action for row in table.actions() for cell in row for action in cell]
    stages = 1 + max(action.stage for action in actions)
    microbatches = 1 + max(action.microbatch or 0 for action in actions)
    rows = table.rows
    if comms and "0UNSHARD" not in rows[0]:
        _shard_some_stages(rng, rows)
    edits = rng.choices(_MILD, k=rng.randint(0, 2)) + rng.choices(
        _HARSH, k=rng.choice([0, 1, 1, 2])
    )
    for edit in edits:
        if row := rng.choice(rows):
            edit(rng, rows, row, rng.randrange(len(row)))
    text = "".join(",".join(row) + "\n" for row in rows)
    if rng.random() < 0.15:
        text = rng.choice(_SAVINGS)(text)
    return DrawnFile(text, len(rows), stages, microbatches)


def _shard_some_stages(rng, rows):
    for row in rows:
        for stage in [cell.removesuffix("REDUCE_GRAD") for cell in row if "REDUCE_GRAD" in cell]:
            if rng.random() < 0.5:
                uses = [at for at, cell in enumerate(row) if re.search(rf"\b{stage}[FBIW]", cell)]
                row.insert(rng.randint(uses[-1] + 1, len(row)), f"{stage}RESHARD")
                row.insert(rng.randint(0, uses[0]), f"{stage}UNSHARD")


def _stage_near(row, at):
    return next(iter(re.findall(r"\d+", ",".join(row[at:] + row))), "0")


def _move(rng, rows, row, at):
    row.insert(rng.randrange(len(row)), row.pop(at))


def _nudge(rng, rows, row, at):
    row.insert(max(0, at + rng.choice([-2, -1, 1, 2])), row.pop(at))


def _drop(rng, rows, row, at):
    del row[rng.choice([at, -1])]


def _repeat(rng, rows, row, at):
    row.insert(rng.randrange(len(row)), row[at])


def _idle(rng, rows, row, at):
    row.insert(rng.choice([at, len(row)]), "")


def _add_stage_wide(rng, rows, row, at):
    row.insert(rng.choice([at, len(row)]), _stage_near(row, at) + rng.choice(_WIDE))


def _gather_again(rng, rows, row, at):
    if gathered := [cell.removesuffix("UNSHARD") for cell in row if cell.endswith("UNSHARD")]:
        stage = rng.choice(gathered)
        pair = [f"{stage}RESHARD", f"{stage}UNSHARD"]
        first, second = pair if rng.random() < 0.9 else pair[::-1]
        row.insert(at + rng.choice([0, 0, 0, 1, 2]), second)
        row.insert(at, first)


def _drop_kinds(rng, rows, row, at):
    kinds = rng.choice(["UNSHARD", "RESHARD", "SHARD", "REDUCE_GRAD", "SEND|RECV"])
    for each in rng.choice([rows, [row]]):
        each[:] = [cell for cell in each if not re.search(kinds, cell)]


def _overlap(rng, rows, row, at):
    pairs = [at for at in range(len(row) - 1) if all(map(_COMPUTE.fullmatch, row[at : at + 2]))]
    if pairs:
        at = rng.choice(pairs)
        parts = re.findall(r"\d+[FBIW]\d+", ";".join(row[at : at + 2]))
        row[at : at + 2] = [f"({';'.join(parts)})OVERLAP_F_B"]


def _split_backward(rng, rows, row, at):
    if whole := [at for at, cell in enumerate(row) if re.fullmatch(r"\d+B\d+", cell)]:
        at = rng.choice(whole)
        row.insert(rng.randint(at, len(row) - 1) + 1, row[at].replace("B", "W"))
        row[at] = row[at].replace("B", "I")


def _swap_microbatches(rng, rows, row, at):
    kinds = rng.choice(["[FBIW]", "F", "[BIW]"])
    for each in rng.choice([rows, [row]]):
        each[:] = [re.sub(rf"(?<={kinds})[01]", lambda n: str(1 - int(n[0])), c) for c in each]


def _renumber_ranks(rng, rows, row, at):
    rng.shuffle(rows)


_MILD = [_gather_again, _gather_again, _overlap, _overlap, _split_backward, _renumber_ranks]
_HARSH = [
    *(_move, _nudge, _nudge, _drop, _repeat, _idle, _add_stage_wide, _add_stage_wide),
    *(_drop_kinds, _drop_kinds, _swap_microbatches),
]
_SAVINGS = [
    str.lower,
    lambda text: text + "\n",
    lambda text: "\ufeff" + text,
    lambda text: "schedule\n" + text,
    lambda text: text.removesuffix("\n"),
    lambda text: text.replace(",", ", "),
    lambda text: text.replace(",", "\t"),
    lambda text: text.replace("\n", ",\n"),
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("I", "b").replace("B", "BW").replace("_BW", "_B").replace("b", "B"),
    lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
]
