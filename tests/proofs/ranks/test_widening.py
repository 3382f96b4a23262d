"""A fault that rests on a widened access is unknown, and one that does not is still refuted."""

from schedproof.specs.ranks.place import Place
from schedproof.specs.ranks.program import Listed, Wait
from tests.support.programs import all_reduce, check, op, outcome, program

X = Place("x")
U, V = X.part("u", "where u lies"), X.part("v", "where v lies, of all")
FILL, USE = op("fill", "a", writes=[U]), op("use", "b", reads=[V])


def verdicts(report):
    return {c.claim: (c.verdict, c.reason) for c in report.claims if c.verdict != "proved"}


def test_a_race_between_parts_is_unknown_and_names_the_missing_fact():
    unrelated = op("other", reads=[Place("y").part("w", "why")])
    fill = op("fill", "a", writes=[Place("z").part("z", "z"), U])
    report = check(program(unrelated, fill, USE))
    assert verdicts(report) == {"race-free": ("unknown", "it depends on where u lies")}
    claim = report.claim("race-free")
    assert (report.findings, claim.engines, claim.covered) == ([], [], "4 accesses to 3 buffers")


def test_parts_that_are_kept_in_order_are_proved():
    assert outcome(check(program(op("fill", writes=[U]), USE))) == "proved"


def test_a_part_surely_races_with_all_of_its_buffer():
    report = check(program(FILL, op("use", "b", reads=["x"])))
    [finding] = report.findings
    assert finding.message == "fill writes x while use reads it"
    assert report.claim("race-free").covered == "2 accesses to 1 buffer"


def test_a_sure_race_is_found_behind_one_that_is_not():
    [finding] = check(program(FILL, USE, op("late", "c", writes=[V]))).findings
    assert sorted(finding.tasks) == ["late", "use"]


def test_a_swap_of_parts_is_unknown():
    fill, use = op("fill", writes=[U]), op("use", reads=[V])
    report = check(program(use, fill), program(fill, use))
    assert verdicts(report) == {"dependencies": ("unknown", "it depends on where u lies")}


def test_a_baseline_that_only_seems_to_race_is_not_said_to():
    report = check(program(FILL, USE), program(FILL, USE))
    unknown = ("unknown", "it depends on where u lies")
    assert verdicts(report) == {"race-free": unknown, "dependencies": unknown}


def test_a_baseline_that_surely_races_is_said_to():
    racing = program(FILL, USE, op("late", "c", writes=["x"]))
    assert "the baseline has a race" in check(racing, racing).claim("dependencies").reason


def test_a_sure_fault_is_found_where_the_baseline_only_seems_to_race():
    first, second = op("first", writes=["y"]), op("second", writes=["y"])
    ordered = [op("fill", writes=[U]), op("use", reads=[V])]
    report = check(program(second, first, *ordered), program(first, second, FILL, USE))
    assert outcome(report) == "broken-dependency"


def test_a_task_that_differs_only_in_a_guess_is_not_called_changed():
    guessing = op("a", writes=[X.or_nothing("what a does")])
    for new, old in ((guessing, op("a")), (op("a"), guessing)):
        other = op("b", reads=[Place("y").part("w", "why")])
        report = check(program(new, other), program(old, other))
        assert verdicts(report)["permutation"] == ("unknown", "it depends on what a does")


def test_a_fault_that_needs_no_access_stands_where_the_sure_accesses_changed():
    first, second = op("first"), op("second", needs=["first"])
    fill, use = op("fill", writes=[U]), op("use", reads=[V])
    old = program(first, second, fill, op("use", reads=[X.part("w", "why")]))
    report = check(program(second, first, use, fill), old)
    assert [finding.tasks for finding in report.findings] == [["first", "second"]]
    assert report.claim("permutation").verdict == "proved"


def test_a_deadlock_stands_beside_widened_accesses():
    def rank(one, other):
        wait = op("w", kind=Wait, awaits=["p"])
        return program(all_reduce("p", U, group=one), wait, all_reduce("q", V, group=other))

    assert outcome(check([rank("g", "h"), rank("h", "g")])) == "deadlock"


def test_a_widening_on_one_rank_is_enough():
    assert outcome(check([program(op("a")), program(FILL, USE)])) == "unknown"


def test_each_sure_fault_is_shown_once():
    first, second = op("first", "a", writes=["y"]), op("second", "b", writes=["y"])
    report = check(program(first, second, FILL, USE, op("n", needs=["n"])))
    assert [finding.code for finding in report.findings] == ["race", "broken-dependency"]


def test_faults_that_need_no_access_all_stand_where_the_sure_accesses_changed():
    def rank(part, *launches):
        return program(*launches, FILL, op("use", "b", reads=[part]), op("n", needs=["n"]))

    p, q, other = all_reduce("p", "y"), all_reduce("q", "z"), X.part("w", "why")
    report = check([rank(V, p, q), rank(V, q, p)], [rank(other, p, q)] * 2)
    assert outcome(report) == "broken-dependency mismatched-message"


def test_a_claim_that_was_skipped_for_a_lost_task_keeps_its_reason():
    report = check(program(op("a", writes=[U])), program(op("a", reads=[U]), op("b")))
    assert "rests on permutation" in report.claim("race-free").reason


def test_a_doubt_about_one_wait_outlasts_that_about_a_later_one():
    u = op("u", kind=Wait, finds=[Listed("p", doubt="what u finds of p")])
    v = op("v", kind=Wait, finds=[Listed("q", doubt="v")])
    report = check(program(all_reduce("p", "x"), all_reduce("q", "y"), u, v, op("a", reads=["x"])))
    assert verdicts(report) == {"race-free": ("unknown", "it depends on what u finds of p")}
