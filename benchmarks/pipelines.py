"""`schedproof verify` on a large pipeline's CSV file, as a whole process, beside the release."""

import tempfile
from collections import deque
from pathlib import Path

from benchmarks.release import both
from benchmarks.table import Row

RANKS, MICROBATCHES = 64, 512


def run():
    with tempfile.TemporaryDirectory() as folder, both() as (old, new):
        path = Path(folder, "schedule.csv")
        rows = with_transfers(one_forward_one_backward(RANKS, MICROBATCHES))
        path.write_text("".join(",".join(row) + "\n" for row in rows))
        before, after = (code.schedproof("verify", path, repeats=2) for code in (old, new))
    measured = (
        f"{before.seconds / after.seconds:.1f}x quicker than {old.name} "
        f"({after.seconds:.1f} s and {before.seconds:.1f} s; "
        f"{after.megabytes:,.0f} MB and {before.megabytes:,.0f} MB)"
    )
    what = f"{RANKS} ranks and {MICROBATCHES} microbatches, with sends"
    return [Row(what, measured, "4x", before.seconds >= 4 * after.seconds)]


def one_forward_one_backward(ranks, microbatches):
    """Each rank's (kind, microbatch) pairs under 1F1B. A rank holds the stage of its number."""
    rows = []
    for rank in range(ranks):
        ahead = min(ranks - 1 - rank, microbatches)
        row = [("F", microbatch) for microbatch in range(ahead)]
        for microbatch in range(microbatches):
            if microbatch + ahead < microbatches:
                row.append(("F", microbatch + ahead))
            row.append(("B", microbatch))
        rows.append(row)
    return rows


def with_transfers(computation):
    """Adds each send and its receive in one order for all ranks, as torch does."""
    ranks = range(len(computation))
    left, rows, done = [deque(row) for row in computation], [[] for _ in ranks], set()
    while any(left):
        for rank in (rank for rank in ranks if left[rank]):
            kind, microbatch = left[rank][0]
            source, target = (rank - 1, rank + 1) if kind == "F" else (rank + 1, rank - 1)
            if source in ranks and (source, kind, microbatch) not in done:
                continue
            done.add((rank, *left[rank].popleft()))
            rows[rank].append(f"{rank}{kind}{microbatch}")
            if target in ranks:
                rows[rank].append(f"{rank}SEND_{kind}{microbatch}")
                rows[target].append(f"{target}RECV_{kind}{microbatch}")
    return rows
