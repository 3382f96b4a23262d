"""Lets Hypothesis draw programs for each way of tracing, and tries them."""

from hypothesis import HealthCheck, Phase, find, given, settings

from tests.support.graph_search.drawing import programs
from tests.support.graph_search.tracing import WAYS
from tests.support.graph_search.trial import Disagreement


def search(judge, way, count):
    """Try `count` programs. The first `Disagreement` ends the search, and is shrunk."""

    @settings(
        max_examples=count,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(_programs(way))
    def agrees(program):
        judge.try_program(way, program)

    agrees()


def first_fault(judge, way, kind, needs):
    """The first of the search's programs that ends in a `Disagreement` of this kind.

    To save time, it tries only those that `needs` accepts.
    """

    def fails(program):
        try:
            if needs(program):
                judge.try_program(way, program)
        except Disagreement as error:
            return error.kind == kind
        return False

    return find(
        _programs(way), fails, settings=settings(max_examples=2000, phases=[Phase.generate])
    )


def _programs(way):
    return programs(WAYS[way].without, salt=way)
