"""Lets Hypothesis draw programs for each way of tracing, and tries them."""

from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st

from tests.support.graph_search.drawing import SEEDS, programs
from tests.support.graph_search.tracing import WAYS
from tests.support.graph_search.trial import Disagreement


def cases(way):
    """A program, and the seed of its reorders."""
    return st.tuples(programs(WAYS[way].without, salt=way), SEEDS)


def search(judge, way, count):
    """Try `count` programs. The first `Disagreement` ends the search, and is shrunk."""

    @settings(
        max_examples=count,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases(way))
    def agrees(case):
        judge.try_program(way, *case)

    agrees()


def first_fault(judge, way, kind, needs):
    """The first of the search's cases that ends in a `Disagreement` of this kind.

    To save time, programs that use none of the features in `needs` are not tried.
    """

    def fails(case):
        try:
            if case[0].seen & needs:
                judge.try_program(way, *case)
        except Disagreement as error:
            return error.kind == kind
        return False

    return find(cases(way), fails, settings=settings(max_examples=2000, phases=[Phase.generate]))
