"""What each finding tells its reader."""

from dataclasses import replace

from schedproof import verify
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.plan.wording import Wording
from schedproof.proofs.settings import Settings
from tests.support.plans import document, plan, plan_of, racing


def only(report):
    (finding,) = report.findings
    return finding


def test_a_race_names_the_overlap_the_run_and_the_event_to_wait_for():
    data = racing()
    data["tasks"][1] |= {"reads": [["x", 60, 99]], "needs": [], "where": "model.py:12"}
    finding = only(verify(plan_of(data)))
    assert finding.message == "fetch writes x[60:64] while matmul reads it"
    assert finding.witness == ["dma starts fetch, which takes its time", "cube starts matmul"]
    assert finding.hint == "neither waits for the other: have matmul wait until x_ready reaches 1"
    assert finding.where == {"matmul": "model.py:12"}


def test_a_swap_in_one_queue_says_what_to_move():
    tasks = [{"id": "w", "writes": ["x"]}, {"id": "r", "reads": ["x"]}]
    finding = only(verify(plan(tasks, {"q": ["r", "w"]}), plan(tasks, {"q": ["w", "r"]})))
    assert finding.tasks == ["w", "r"]
    assert finding.message.startswith("in the baseline, w writes x before r reads it")
    assert finding.hint == "q can run r before w: move w to just before r"


def test_a_cycle_lists_its_links_and_not_the_bystanders():
    tasks = [
        {"id": "bystander", "waits": {"from_a": 1}},
        {"id": "recv_a", "waits": {"from_b": 1}},
        {"id": "send_a", "signals": ["from_a"]},
        {"id": "recv_b", "waits": {"from_a": 1}},
        {"id": "send_b", "signals": ["from_b"]},
    ]
    queues = {"c": ["bystander"], "a": ["recv_a", "send_a"], "b": ["recv_b", "send_b"]}
    finding = only(verify(plan(tasks, queues)))
    assert (finding.tasks, finding.count) == (["recv_a", "recv_b"], 5)
    assert finding.witness[0] == (
        "a stops at recv_a: from_b is at 0 of 1; send_b would signal it, but stands behind recv_b"
    )


def test_a_starved_counter_gives_its_supply():
    data = document()
    data["tasks"][1]["waits"]["x_ready"] = 2
    assert only(verify(plan_of(data))).witness == [
        "cube stops at matmul: x_ready is at 1 of 2, and the plan has only 1 signal for it"
    ]


def test_a_mismatch_names_the_queue_that_is_the_odd_one_out():
    tasks = [{"id": f"{tag}{r}", "posts": {"dp": tag}} for r in range(3) for tag in "ab"]
    queues = {"r0": ["b0", "a0"], "r1": ["a1", "b1"], "r2": ["a2", "b2"]}
    finding = only(verify(plan(tasks, queues, channels={"dp": list(queues)})))
    assert finding.witness == ["r1 posts a, in a1", "r0 posts b, in b0"]
    assert finding.count == 1


def test_a_changed_task_shows_the_difference():
    before = plan([{"id": "a", "reads": [["x", 0, 8], "y"]}])
    finding = only(verify(plan([{"id": "a", "reads": ["y", ["x", 0, 9]]}]), before))
    assert finding.witness == ["a: reads x[0:8] in the baseline, and x[0:9] here"]
    assert finding.message.endswith("baseline: what it reads was x[0:8], and is now x[0:9]")


def test_a_message_about_many_changed_tasks_says_how_the_first_has_changed():
    old, new = (plan([{"id": id, "op": op} for id in "ab"]) for op in ("add", "mul"))
    assert only(verify(new, old)).message == (
        "2 tasks are not the same as in the baseline: a and b. In a, the op was add, and is now mul"
    )


def test_a_long_op_is_shown_where_it_differs():
    old, new = (plan([{"id": "a", "op": f"{'(' * 500}{n}{')' * 500}"}]) for n in (1, 2))
    was, now = only(verify(new, old)).witness
    assert "(1)" in was
    assert "(2)" in now


def test_no_hint_advises_a_wait_that_would_deadlock():
    tasks = [{"id": name, "writes": ["x"], "signals": ["done"]} for name in "ab"]
    assert only(verify(plan(tasks))).hint.endswith("have b wait for a new event that a signals")


def test_a_count_that_is_too_low_is_named():
    tasks = [{"id": f"w{i}", "writes": [["x", i, i + 1]], "signals": ["e"]} for i in range(2)]

    def hint(count):
        reader = {"id": "r", "reads": [["x", 0, 1]], "waits": {"e": count}}
        return only(verify(plan([*tasks, reader]))).hint

    for count in (0, 1):
        assert hint(count) == (
            f"r waits for only {count} of the 2 signals of e, which can come before w0 finishes: "
            "have r wait until e reaches 2"
        )


def test_a_kind_overrides_only_the_words_that_it_has():
    class Own(Wording):
        def why_unordered(self, seen):
            return f"fence {seen.other.task}"

    subject, settings = plan_of(racing()), Settings(engine="graph")
    plain, own = (check_plan(subject, settings=settings, wording=w) for w in (None, Own()))
    assert own.findings[0] == replace(plain.findings[0], hint="fence matmul")
