import pytest

from schedproof import verify
from schedproof.specs.wrapper import read_wrapper
from tests.support.wrappers import DATA, checked, outcome, reasons, stored, sunk_waits

SUM = "wait(c10d.all_reduce.default(x, 'sum', '0'))"
GATHER = "wait(c10d.all_gather_into_tensor.default(x, 2, '0'))"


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
