"""How often a refuted order of a generated FX graph really computes something else.

A refutation says that some input and some timing may go wrong. The executor tries one input, and
the earliest and latest timing, so each share is a lower bound on the refutations that are real.
"""

from collections import Counter

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from benchmarks.table import Row
from schedproof import verify
from schedproof.strategies import fx_graphs
from tests.support.fx_executor import differs, shuffled

_GRAPHS = 200


def _tally():
    """The orders with each verdict or finding code, and those of them that ran differently."""
    orders, different = Counter(), Counter()

    @settings(
        max_examples=_GRAPHS,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(fx_graphs(min_steps=6), st.integers(0, 2**16))
    def measure(before, seed):
        # Few moves, since among many faults one is nearly sure to show.
        for moves in (1, 2, 3):
            after = shuffled(before, seed + moves, moves=moves)
            if after.code == before.code:
                continue
            for ranks in ([after], [after, before]):
                baseline = [before] * len(ranks)
                report = verify(ranks, against=baseline, engine="graph")
                labels = {str(report.verdict), *(finding.code for finding in report.findings)}
                keys = [(len(ranks), label) for label in labels]
                orders.update(keys)
                different.update(keys if differs(ranks, baseline) else ())

    measure()
    return orders, different


def run() -> list[Row]:
    rows = []
    orders, different = _tally()
    for (ranks, label), count in sorted(orders.items()):
        shown = different[ranks, label]
        what = f"{label}, on {'a lone rank' if ranks == 1 else 'one rank of two'}"
        measured = f"{shown} of {count} orders run differently ({shown / count:.0%})"
        target = ("none", shown == 0) if label == "proved" else ()
        rows.append(Row(what, measured, *target))
    return rows
