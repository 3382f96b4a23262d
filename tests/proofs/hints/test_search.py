"""Which edits a hint names, and when it names none."""

import pytest

from schedproof import check_pass, strategies, verify
from schedproof.pictures.dialect import OlderDialect
from schedproof.proofs import copies
from schedproof.proofs.hints import plans
from tests.support import following, pipelines
from tests.support.plans import document, plan_of, racing

#: The deadlock of docs/guides/timelines.md.
EDITED = """\
0F0,0F1,0F2,0F3,0B0,0F4,0B1,0F5,0B2,0F6,0B3,0F7,0B4,0B5,0B6,0B7
1F0,1F1,1F2,1B0,1F3,1B1,1F4,1B2,1B3,1B4,1B5,1F5,1F6,1F7,1B6,1B7
2F0,2F1,2B0,2F2,2B1,2F3,2B2,2F4,2B3,2F5,2B4,2F6,2B5,2F7,2B6,2B7
3F0,3B0,3F1,3B1,3F2,3B2,3F3,3B3,3F4,3B4,3F5,3B5,3F6,3B6,3F7,3B7
"""


def checked(text, **options):
    return pipelines.check(" / ".join(text.splitlines()), **options)


def test_the_deadlock_of_the_docs_gets_edits_that_mend_it():
    (finding,) = checked(EDITED).findings
    assert finding.hint.endswith(": move 1F5 to just before 1B4, then move 2B5 to just before 2F6")
    assert checked(following.in_table(EDITED, finding))
    assert not checked(EDITED.replace("1B4,1B5,1F5", "1F5,1B4,1B5"))


def test_against_a_baseline_the_edits_go_back_towards_it():
    good = EDITED.replace("1B3,1B4,1B5,1F5,1F6,1F7", "1F5,1B3,1F6,1B4,1F7,1B5")
    (finding,) = checked(EDITED, against=" / ".join(good.splitlines())).findings
    assert finding.hint.endswith(": move 1F5 to just before 1B4, then move 1F6 to just before 1B5")
    assert checked(following.in_table(EDITED, finding))


@pytest.mark.parametrize(
    ("text", "edits"),
    [
        ("0UNSHARD,0F0,0B0", "add 0RESHARD just after 0B0"),
        ("0UNSHARD,0F0,0B0,0RESHARD,0UNSHARD", "remove 0UNSHARD#2"),
        ("0UNSHARD,0RESHARD,0UNSHARD,0F0,0B0,0RESHARD", "remove 0RESHARD, then remove 0UNSHARD"),
        ("0F0,0B0,0F0", "remove the last 0F0"),
        ("0F0,0I0", "add 0W0 just after 0I0"),
    ],
)
def test_cells_are_added_and_removed(text, edits):
    (finding,) = checked(text).findings
    assert finding.hint.endswith(f": {edits}")
    assert checked(following.in_table(text, finding))


def test_an_edit_has_to_keep_within_the_users_limit_on_activations():
    text = "0F0,0F1,0B1,0F2,0B0,0B2\n1F0,1F1,1F2,1B0,1B1,1B2\n"
    for memory in (None, 3):
        (finding,) = checked(text, memory=memory).findings
        assert checked(following.in_table(text, finding), memory=memory)
    (finding,) = checked("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1", memory=1).findings
    assert finding.hint.endswith(": move 1B0 to just before 1F1")
    (finding,) = checked("0F0,0F1,0B0,0F2,0B1,0B2\n1F0,1F1,1F2,1B0,1B1,1B2", memory=1).findings
    assert not finding.edits


@pytest.mark.parametrize(
    ("text", "edits"),
    [
        ("0F0,0B0\n1F0,1B0,1W0\n", "add 0W0 just after 0B0"),
        ("0F0,0W0\n1F0,1B0,1W0\n", "add 0B0 just after 0F0"),
        ("0F0,0BW0,0F1,0BW1\n1F0,1F1,1BW0,1BW1\n", "move 1BW0 to just before 1F1"),
    ],
)
def test_a_file_in_the_older_dialect_gets_edits_by_its_own_names(tmp_path, text, edits):
    (path := tmp_path / "old.csv").write_text(text)
    report = verify(path)
    for (finding,) in (report.findings, OlderDialect().report(report).findings):
        assert finding.hint.endswith(f"; by the file's own names: {edits}")
    path.write_text(following.in_table(text, finding))
    assert verify(path)


def test_check_pass_explains_only_the_failure_that_it_reports(monkeypatch):
    searches, search = [], plans.with_plan_edits
    monkeypatch.setattr(plans, "with_plan_edits", lambda *x: searches.append(x) or search(*x))

    def reverse(plan):
        return plan.with_queues({name: row[::-1] for name, row in plan.queues.items()})

    with pytest.raises(AssertionError) as failure:
        check_pass(reverse, strategies.plans(), seed=0, engine="graph")
    assert len(searches) == 1
    assert failure.value.report.findings[0].edits
    assert failure.value.report.findings[0].blame


def cycle(name):
    waiter, giver = {"id": f"{name}1", "waits": {name: 1}}, {"id": f"{name}2", "signals": [name]}
    return [waiter, giver]


def test_a_deadlock_behind_another_is_mended_too():
    data = document([*cycle("a"), *cycle("b")], {"p": ["a1", "a2"], "q": ["b1", "b2"]})
    (finding,) = verify(plan_of(data)).findings
    assert finding.hint.endswith(": move a2 to just before a1, then move b2 to just before b1")


def test_a_copy_is_made_once_for_its_check_and_for_the_edits_that_follow(monkeypatch):
    checked, asked, check, candidates = [], [], plans.check_plan, plans._candidates
    monkeypatch.setattr(plans, "check_plan", lambda x, **k: checked.append(x) or check(x, **k))
    monkeypatch.setattr(plans, "_candidates", lambda x, f: asked.append(x) or candidates(x, f))
    plan = plan_of(document([*cycle("a"), *cycle("b")], {"p": ["a1", "a2"], "q": ["b1", "b2"]}))
    verify(plan, engine="graph")
    assert asked[0] is plan and asked[1] is checked[0]


def test_a_race_behind_a_deadlock_is_mended_too():
    tasks = [*cycle("a"), {"id": "v", "writes": ["x"]}, {"id": "w", "writes": ["x"]}]
    data = document(tasks, {"p": ["a1", "a2"], "q": ["v"], "r": ["w"]})
    (finding,) = verify(plan_of(data)).findings
    assert len(finding.edits) == 2
    assert verify(plan_of(following.in_plan(data, finding)))


def test_independent_races_get_an_edit_each():
    tasks = [{"id": f"{buffer}{n}", "writes": [buffer]} for buffer in "xy" for n in "ab"]
    findings = verify(plan_of(document(tasks))).findings
    assert [[edit.task for edit in each.edits] for each in findings] == [["xb"], ["yb"]]


def test_a_race_is_closed_in_the_baselines_direction():
    tasks = [{"id": "a", "writes": ["x"]}, {"id": "b", "writes": ["x"]}]
    baseline = plan_of(document(tasks, {"q": ["b", "a"]}))
    findings = verify(plan_of(document(tasks)), baseline).findings
    assert {each.hint.split(": ")[1] for each in findings} == {
        "have a wait for a new event that b signals"
    }


def test_where_no_edit_works_the_hint_gives_the_cause():
    data = document([{"id": "a", "waits": {"e": 1}, "signals": ["e"]}])
    (finding,) = verify(plan_of(data)).findings
    assert finding.hint == "the waits themselves form the cycle, whatever the order of the queues"


def test_past_the_bound_no_edit_is_named(monkeypatch):
    monkeypatch.setattr(copies, "_MOST_TASKS", 1)
    assert verify(plan_of(racing())).findings[0].hint == "neither waits for the other"
