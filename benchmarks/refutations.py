"""How often a refuted order of a generated FX graph really computes something else.

A refutation says that some input and some timing may go wrong. The executor tries one input, and
the earliest and latest timing, so each share is a lower bound on the refutations that are real.
"""

from collections import Counter

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from benchmarks.table import Grid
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


def run():
    orders, different = _tally()

    def share(key):
        if not orders[key]:
            return "none occurred"
        return f"{different[key]} of {orders[key]} ({different[key] / orders[key]:.0%})"

    labels = sorted({label for _, label in orders})
    rows = [[f"`{label}`", share((1, label)), share((2, label))] for label in labels]
    return [Grid(["verdict or code", "differs, on a lone rank", "on one rank of two"], rows)]
