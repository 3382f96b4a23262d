import pytest

from schedproof import InputError, verify
from schedproof.proofs.ranks.check import CALLER_WAITS, NO_BASELINE
from schedproof.proofs.wrapper.check import wrappers_plan
from schedproof.specs.remedies import UNREAD_CODE, UNSAVED_CALLS
from schedproof.specs.wrapper import read_wrapper
from schedproof.specs.wrapper.wrapper import WrapperRanks
from tests.support.wrappers import DATA, checked, outcome, reasons, stored, sunk_waits, wrapper

SUM = "wait(c10d.all_reduce.default(x, 'sum', '0'))"
GATHER = "wait(c10d.all_gather_into_tensor.default(x, 2, '0'))"
RACE = "c10d.all_reduce_(x, 'sum', '0'); x.item(); wait(x)"
SEND, RECEIVE = "wait(c10d.isend(x, {}, 0, '0'))".format, "wait(c10d.irecv(w, {}, 0, '0'))".format
EITHER = "if w.item():\n    {}\nelse:\n    {}\n".format


def ranks_of(*calls, device="cpu", **options):
    """A list of bodies for each rank. Equal bodies are one wrapper."""
    read = {body: wrapper(body, device=device) for own in calls for body in own}
    calls = {rank: [read[body] for body in own] for rank, own in enumerate(calls)}
    return WrapperRanks(calls=calls, **options)


def called(*calls, **options):
    return verify(ranks_of(*calls, **options), engine="graph")


@pytest.mark.parametrize(
    "folder", [each.parent for each in sorted(DATA.glob("*/rank0.py"))], ids=lambda each: each.name
)
def test_each_stored_folder_gets_the_verdict_in_its_name(folder):
    assert outcome(verify(folder)) == (folder.suffix[1:] or "proved")


def test_a_reuse_in_flight_gives_the_lines_and_the_source_nodes():
    [race] = verify(DATA / "wait_on_view.race", engine="graph").findings
    assert race.where["rank0:all_to_all_single@55"] == f"{DATA}/wait_on_view.race/rank0.py:55"
    assert "line 58 gives the memory of buf0 to buf2" in race.witness
    assert race.witness[-2].endswith("comes from the source nodes [all_to_all_single]")
    assert "allow_buffer_reuse" in race.hint


@pytest.mark.parametrize("name", ["fsdp_forward", "bucketed_forward", "moe_forward_dynamic"])
def test_each_wait_that_is_dropped_or_below_its_use_is_refuted(name):
    mutants = list(sunk_waits(stored(f"{name}/rank0.py")))
    dropped = [text for _, by, text in mutants if by is None]
    lowest = {wait: text for wait, _, text in mutants}.values()
    for text in (*dropped, *lowest):
        assert outcome(verify(read_wrapper(text, name="w.py"), engine="graph")) == "race"


@pytest.mark.parametrize(
    "other",
    [
        f"{GATHER}; {SUM}",
        f"{SUM.replace('sum', 'max')}; {GATHER}",
        f"{SUM.replace('(x', '(reinterpret_tensor(x, (8,), (1,), 0)')}; {GATHER}",
        f"{SUM.replace('(x', '(aten.view.dtype(x, torch.int32)')}; {GATHER}",
    ],
)
def test_launches_that_differ_between_ranks_are_refuted(other):
    assert checked(f"{SUM}; {GATHER}", f"{SUM}; {GATHER}")
    assert outcome(checked(f"{SUM}; {GATHER}", other)) == "mismatched-message"


def test_splits_of_an_all_to_all_are_compared():
    exchange = "wait(c10d.all_to_all_single.default(x, {}, [4, 4], '0'))".format
    assert outcome(checked(exchange([4, 4]), exchange([3, 4]))) == "mismatched-message"


def test_the_device_chooses_the_transport():
    ranks = [
        f"s = c10d.isend.default(x, {peer}, 0, '0'); wait(c10d.irecv.default(w, {peer}, 0, '0'))\n"
        "wait(s)"
        for peer in (1, 0)
    ]
    on_cpu = checked(*ranks)
    assert on_cpu
    assert [each.code for each in on_cpu.warnings] == ["hangs-on-nccl"]
    assert outcome(checked(*ranks, device="cuda")) == "deadlock"
    batch = (
        "r = c10d.batch_p2p_ops.default(['isend', 'irecv'], [{0}, {0}], [0, 0], [x, w], '0')\n"
        "wait(r[0]); wait(w)"
    )
    assert checked(batch.format(1), batch.format(0), device="cuda")


def test_a_launch_that_an_unknown_statement_may_hide_is_not_missed():
    report = checked(f"{GATHER}; {SUM}", f"{GATHER}; print(x); {SUM}")
    assert outcome(report) == "unknown"
    assert "`print(x)`" not in reasons(checked(SUM, SUM))
    assert outcome(checked(f"{GATHER}; {SUM}", f"{SUM}; print(x)")) == "mismatched-message"


def test_ranks_are_taken_to_branch_alike_only_if_their_branches_are_alike():
    branch = f"if w.item():\n    {GATHER}\n"
    assert any("same way at each branch" in each for each in checked(branch, branch).assumptions)
    assert "the ranks branch differently" in reasons(checked(branch, GATHER))
    assert checked(f"if w.item():\n    x.zero_()\n{GATHER}", GATHER)


@pytest.mark.parametrize("change", ["b = reinterpret_tensor(x, (4,), (1,), 0)", "op = 'max'"])
def test_one_line_that_posts_what_a_branch_chose_needs_the_ranks_to_branch_alike(change):
    body = f"b = x; op = 'sum'\nif w.item():\n    {change}\nwait(c10d.all_reduce(b, op, '0'))"
    assert any("same way at each branch" in each for each in checked(body, body).assumptions)
    assert "the ranks branch differently" in reasons(checked(body, SUM))


SAID = ("outside the wrappers", "order of the log", "world has only", "a swap of two")


@pytest.mark.parametrize(
    ("calls", "options", "expected"),
    [
        ([["x.zero_()"]] * 2, {"compile_order": True}, []),
        ([[SUM]], {"lone": True, "compile_order": True}, [0]),
        ([[SUM]] * 2, {}, [0, 2, 3]),
        ([[SUM]] * 2, {"world_size": 2, "compile_order": True}, [0, 1, 3]),
        ([["pass", "print(x)"], ["pass"]], {"world_size": 2}, [0, 3]),
    ],
)
def test_a_report_takes_for_granted_only_what_applies(calls, options, expected):
    report = called(*calls, **options)
    text = " ".join([*report.assumptions, *report.notes])
    assert [at for at, each in enumerate(SAID) if each in text] == expected
    assert ("the world has only 2 ranks" in report.scope) == (2 in expected)
    assert not any(each in text for each in (NO_BASELINE, CALLER_WAITS, "beyond those saved"))


def test_a_lone_wrapper_keeps_its_limits_in_a_wrappers_terms():
    report = checked(SUM)
    for lines in (report.assumptions, report.scope):
        assert any("a folder with every rank's wrapper" in each for each in lines)
    assert any("stays inside the tensors" in each for each in report.assumptions)


def test_a_rank_that_has_not_finished_is_noted():
    report = called([SUM], [SUM], unfinished=frozenset({1}))
    assert "rank 1 may have made calls beyond those saved" in report.notes


def test_branching_alike_is_assumed_only_of_several_ranks_that_communicate_in_branches():
    quiet, loud = EITHER("pass", "pass") + SUM, EITHER(SUM, "pass")
    for bodies in ([quiet, quiet], [loud]):
        assert not any("same way" in each for each in checked(*bodies).assumptions)
    assert any("stays inside" in each for each in checked(loud, loud).assumptions)


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize(
    ("calls", "options", "expected", "cause"),
    [
        ([["pass", RACE], ["pass", SUM]], {}, "race", ""),
        ([[SUM], [SUM, RACE]], {}, "deadlock mismatched-message", ""),
        ([["print(x)", RACE], ["pass"]], {}, "race", "`print(x)`"),
        ([[f"{SUM}; print(x)", "pass"], [GATHER, "pass"]], {}, "mismatched-message", ""),
        ([[EITHER("pass", RACE)], [SUM]], {}, "race", "branch differently"),
        ([[EITHER(SUM, "print(x)")], [SUM]], {}, "unknown", "`print(x)`"),
        ([[EITHER("pass", "x.zero_()") + SUM], [EITHER(SUM, "pass") * 2]], {}, "unknown", ""),
        ([["pass"], ["print(x)"]], {}, "unknown", "`print(x)`"),
        ([["pass", "print(x)", RACE], ["pass"]], {}, "race", "`print(x)`"),
        ([[SUM, SUM, RACE], [SUM]], {"unfinished": {1}}, "race", "may have made further"),
        ([[SEND(1)], ["pass"]], {}, "deadlock mismatched-message", ""),
        ([[SEND(1)], [EITHER("pass", "print(x)")]], {}, "unknown", "`print(x)`"),
        ([[SUM, SUM], [SUM]], {"unfinished": {1}}, "unknown", "rank 1 may have made further"),
        ([[SUM, SUM], [SUM]], {"unfinished": {0}}, "mismatched-message", "rank 0 may have made"),
        ([[RECEIVE(1), SEND(1)], [RECEIVE(0), SEND(0)]], {"unfinished": {0, 1}}, "deadlock", ""),
        ([[SUM, "pass"], [GATHER, "pass"]], {"compile_order": True}, "mismatched-message", ""),
        ([[SUM, GATHER], [f"{GATHER}; {SUM}"]], {"compile_order": True}, "unknown", "compiling"),
        ([[SUM, "print(x)"], [GATHER]], {"compile_order": True}, "unknown", "`print(x)`"),
        ([[SUM, RACE], [SUM, SUM]], {"compile_order": True}, "race", ""),
    ],
)
def test_a_fault_between_ranks_stands_only_if_no_unseen_code_could_mend_it(
    calls, options, expected, cause
):
    report = called(*calls, **options)
    assert outcome(report) == expected
    assert cause in reasons(report)


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize(
    ("calls", "options", "remedy"),
    [
        ([["print(x)"]], {"lone": True}, UNREAD_CODE),
        ([[SUM, SUM], [SUM]], {"unfinished": {1}}, UNSAVED_CALLS),
        ([[SUM, GATHER, SEND(1)], [SUM, f"{SUM}; print(x)"]], {}, UNREAD_CODE),
    ],
)
def test_an_open_claim_names_the_remedy_for_its_cause(calls, options, remedy):
    assert called(*calls, **options).claim("deadlock-free").remedy == remedy


def test_calls_that_are_proved_turn_by_turn_are_checked_once_each(monkeypatch):
    monkeypatch.setattr("schedproof.proofs.ranks.check._notes", lambda *_: ["a note"])
    for calls in ([SUM, GATHER], [SUM, GATHER] * 3):
        report = called(calls, lone=True)
        assert report.claim("messages").covered.endswith("(in w.py, and 1 more)")
        assert report.notes == ["a note"]
    assert "(in " not in called([SUM], [SUM]).claim("messages").covered


@pytest.mark.usefixtures("no_copies")
def test_the_ranks_are_taken_apart_only_where_that_can_tell_more():
    assert any("stays inside" in each for each in checked("print(x)").assumptions)
    assert checked(f"{SEND(1)}; wait(x); print(x)").findings[0].evidence
    assert called([SUM, RACE], [SUM, SUM], compile_order=True).findings[0].evidence


@pytest.mark.usefixtures("no_copies")
def test_a_clash_stands_though_another_fault_of_its_claim_is_taken_back():
    [clash] = called([SUM, SEND(1)], [GATHER], unfinished={1}).findings
    assert clash.tasks[1].startswith("rank1:all_gather_into_tensor")


def test_paths_that_are_too_many_only_over_several_calls_are_named(monkeypatch):
    monkeypatch.setattr("schedproof.specs.wrapper.paths.MAX_PATHS", 3)
    report = called([EITHER(SUM, "pass")], [EITHER("pass", "pass")] * 2)
    assert "there are more than 3 paths" in report.claim("messages").reason


def test_groups_are_checked_though_the_ranks_are_taken_apart():
    with pytest.raises(InputError, match="groups"):
        verify(ranks_of([EITHER(SUM, "pass")], [SUM]), groups=[{}])


@pytest.mark.usefixtures("no_copies")
def test_without_all_ranks_each_wrapper_is_checked_once_under_its_first_rank():
    other = f"pass\n{RACE}"
    ranks = ranks_of([SUM], [RACE], [other, RACE], world_size=4, groups=[{"0": [0, 1, 2, 3]}] * 4)
    report = verify(ranks, engine="graph", groups=ranks.groups)
    assert [each.message.partition(":")[0] for each in report.findings] == ["rank 1", "rank 2"]
    assert not any(each.evidence for each in report.findings)
    assert not any("stays inside" in each for each in report.assumptions)
    both = called([RACE], [other], world_size=3).findings
    assert [each.message.partition(":")[0] for each in both] == ["rank 0", "rank 1"]


@pytest.mark.usefixtures("no_copies")
@pytest.mark.parametrize(("bodies", "all_seen"), [((RACE, "pass"), False), (("pass", RACE), True)])
def test_the_paths_after_a_fault_are_not_proved(bodies, all_seen):
    report = checked(EITHER(*bodies))
    assert (report.claim("deadlock-free").verdict == "proved") == all_seen
    assert [each.evidence for each in report.findings] == [None]
    assert checked(RACE).findings[0].evidence


@pytest.mark.usefixtures("no_copies")
def test_each_path_of_the_rank_with_the_most_is_checked():
    third = "c10d.all_reduce_(x, 'sum', '0')\nif w.item():\n    if w.item(): pass\nelse: x.item()"
    [race] = checked(EITHER("pass", "pass") + SUM, f"{third}\nwait(x)").findings
    assert race.tasks[0].startswith("rank1:")
    [race] = checked(SUM, f"{third}\nwait(x)").findings
    assert race.message.startswith("if false at line") and not race.evidence
    first = "c10d.all_reduce_(x, 'sum', '0')\nif w.item(): x.item()\nwait(x)"
    assert checked(SUM, first).claim("deadlock-free").verdict == "unknown"


@pytest.mark.usefixtures("no_copies")
def test_groups_and_the_transport_reach_the_check_and_the_plan():
    twice = [f"{SEND(1)}; wait(x)"], [RECEIVE(0)]  # Only on gloo does a second wait hang.
    auto = {"groups": None, "transport": "auto"}
    for device, transport, ends in (("cpu", "auto", 0), ("cpu", "nccl", 1), ("cuda", "auto", 1)):
        ranks = ranks_of(*twice, device=device)
        plan = wrappers_plan(ranks, groups=None, transport=transport)
        assert bool(verify(ranks, engine="graph", transport=transport)) == ends
        assert bool(verify(plan, engine="graph")) == ends
    with pytest.raises(InputError, match="transport"):
        verify(ranks_of(["pass"]), transport="mpi")

    calls = [[f"wait(c10d.all_reduce(x, '{op}', 'tp'))"] for op in ("sum", "max")]
    groups = [{"tp": [0]}, {"tp": [1]}]
    assert not called(*calls)
    for ranks, given in ((ranks_of(*calls, groups=groups), None), (ranks_of(*calls), groups)):
        assert verify(ranks, engine="graph", groups=given)
        assert verify(wrappers_plan(ranks, groups=given, transport="auto"), engine="graph")
    with pytest.raises(InputError, match="groups"):
        verify(ranks, groups=groups[:1])
    with pytest.raises(InputError, match="groups"):
        wrappers_plan(ranks, groups=groups[:1], transport="auto")
    with pytest.raises(InputError, match="rank 1 is missing"):
        wrappers_plan(ranks_of([GATHER]), **auto)
