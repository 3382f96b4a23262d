import pytest
import torch
import torch.distributed as dist
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from examples.models import init_group
from schedproof.strategies.graphs import fx_graphs, fx_mutations
from tests.support.fx import check, order, outcome, run

SEARCH = settings(max_examples=2000, phases=[Phase.generate])


def with_mutant(graphs, **options):
    return graphs.flatmap(lambda g: st.tuples(fx_mutations(g, **options), st.just(g)))


@given(fx_graphs())
def test_graphs_are_safe(module):
    assert check([module, module], engine="graph").verdict == "proved"


def test_a_proved_move_keeps_every_result():
    groups = [init_group(0, 2), dist.new_group([0, 1]).group_name]

    @given(with_mutant(fx_graphs(groups=groups), kinds=["move"]))
    def same_results(pair):
        after, before = pair
        expected = run(before)
        if check(after, before, engine="graph"):
            assert all(map(torch.equal, run(after), expected))

    same_results()
    dist.destroy_process_group()


@pytest.mark.parametrize(
    "wanted", ["proved", "race", "broken-dependency", "changed-task", "lost-task", "extra-task"]
)
def test_each_outcome_occurs_on_one_rank(wanted):
    def shows(pair):
        edited = pair[0].code != pair[1].code
        return edited and wanted in outcome(check(*pair, engine="graph"))

    assert shows(find(with_mutant(fx_graphs()), shows, settings=SEARCH))


@pytest.mark.parametrize("wanted", ["deadlock", "mismatched-message"])
def test_each_fault_occurs_between_ranks(wanted):
    def shows(pair):
        after, before = pair
        return wanted in outcome(check([after, before], [before, before], engine="graph"))

    assert shows(find(with_mutant(fx_graphs(), kinds=["move"]), shows, settings=SEARCH))


def test_graphs_shrink_to_the_nodes_that_matter():
    smallest = find(fx_graphs(), lambda module: "rand" in module.code and "wait" in module.code)
    assert len(order(smallest).split()) == 3


def test_a_hidden_operator_gives_an_unknown_verdict():
    def shows(pair):
        return check(pair[0], engine="graph").verdict == "unknown"

    assert "hidden" in find(with_mutant(fx_graphs()), shows, settings=SEARCH)[0].code
