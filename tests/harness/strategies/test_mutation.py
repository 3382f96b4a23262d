import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from schedproof.specs.plan import Plan
from schedproof.strategies.mutation import mutations
from schedproof.strategies.plan import plans
from tests.support.oracle import CLAIMS, judge
from tests.support.plan_dicts import to_dict

PAIRS = plans().flatmap(lambda plan: st.tuples(mutations(plan), st.just(plan)))
HANDOVER = Plan.from_tasks(
    [
        {"id": "a", "writes": ["x"], "signals": ["e"], "posts": {"c": "m"}},
        {"id": "b", "reads": [["x", 0, 4]], "waits": {"e": 1}, "posts": {"c": "m"}},
    ],
    {"p": ["a"], "q": ["b"]},
    channels={"c": ["p", "q"]},
)


def test_mutants_differ_and_reach_every_verdict_and_finding_code():
    verdicts, codes = set(), set()

    @settings(max_examples=400, derandomize=True)
    @given(PAIRS)
    def collect(pair):
        mutant, plan = map(to_dict, pair)
        assert mutant != plan
        result = judge(mutant, plan)
        verdicts.update(result.verdicts.items())
        codes.update(result.codes)

    collect()
    possible = {(claim, v) for claim in CLAIMS for v in ("proved", "refuted", "unknown")}
    assert verdicts == possible - {("permutation", "unknown")}
    assert codes == {
        *("lost-task", "repeated-task", "extra-task", "changed-task"),
        *("deadlock", "race", "broken-dependency", "mismatched-message"),
    }


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("drop-wait", {"race", "broken-dependency"}),
        ("lower-count", {"race", "broken-dependency"}),
        ("raise-count", {"deadlock"}),
        ("swap", set()),
        ("move", {"deadlock", "mismatched-message"}),
        ("repeat", {"repeated-task"}),
        ("lose", {"lost-task"}),
        ("add-stray", {"extra-task"}),
        ("change-op", {"changed-task"}),
        ("change-range", {"changed-task"}),
        ("change-tag", {"changed-task"}),
    ],
)
def test_each_kind_makes_its_own_fault_and_leaves_the_plan_alone(kind, codes):
    before, seen = to_dict(HANDOVER), set()

    @given(mutations(HANDOVER, kinds=[kind]))
    def collect(mutant):
        assert mutant != HANDOVER
        seen.update(judge(to_dict(mutant), before).codes)

    collect()
    assert seen == codes
    assert to_dict(HANDOVER) == before


def test_a_race_shrinks_to_a_few_tasks():
    mutant, _ = find(
        PAIRS,
        lambda pair: "race" in judge(to_dict(pair[0])).codes,
        settings=settings(
            max_examples=2000, derandomize=True, phases=[Phase.generate, Phase.shrink]
        ),
    )
    assert len(mutant) <= 3


def test_kinds_with_nothing_to_change_give_an_empty_strategy():
    plan = Plan.from_tasks([{"id": "a"}], {"q": ["a"]})
    assert mutations(plan, kinds=["drop-wait", "swap", "move", "change-tag"]).is_empty


@pytest.mark.parametrize("kinds", [["shuffle"], "swap"])
def test_an_unknown_kind_is_refused(kinds):
    with pytest.raises(InvalidArgument, match="kinds must be a list drawn from"):
        mutations(HANDOVER, kinds=kinds)
