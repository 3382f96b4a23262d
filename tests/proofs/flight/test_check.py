"""What dumps show is refuted, and all else is unknown. NCCL's dumps here are model-made."""

import os
import re
from pathlib import Path

import pytest

from schedproof import verify
from tests.support.dumps import REAL, batch, call, dump, saved
from tests.support.shared import ROOT

SUM, GATHER = call("all_reduce"), call("all_gather")
OPEN, OTHER = call("all_reduce", done=False), call("all_reduce", group="1", done=False)


@pytest.fixture
def check(tmp_path_factory):
    return lambda *dumps: verify(saved(tmp_path_factory.mktemp("dumps"), *dumps))


def only_finding(report, claim="messages"):
    (finding,) = report.findings
    assert [c.claim for c in report.claims if c.verdict != "unknown"] == [claim] == [finding.claim]
    assert report.verdict == "refuted" and report.claim(claim).engines == ["comparison"]
    return finding


def is_open(report):
    return not report.findings and {claim.verdict for claim in report.claims} == {"unknown"}


@pytest.mark.parametrize("form", ["pickle", "json"])
def test_a_real_run_is_refuted_at_its_stray_broadcast(form):
    report = verify(REAL / form)
    finding = only_finding(report)
    assert finding.code == "mismatched-message"
    assert "collective 2 of group 0 (default_pg): rank 0 called broadcast of Float[8]" in str(
        report
    )
    lines = ["mismatched.py:14", "mismatched.py:15"] if form == "pickle" else []
    assert list(finding.where.values()) == lines
    assert ("no source lines" in str(report)) == (form == "json")


def test_the_docs_show_that_report(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "guides" / "after-a-hang.md").read_text()
    shown = page.partition("```text\ndumps")[2].partition("```")[0]
    monkeypatch.chdir(tmp_path)
    script = Path("mismatched.py")
    lines = page.partition(f'title="{script}"\n')[2].splitlines()
    # The stored run made the same calls from the same lines, but outside any function.
    script.write_text("pass\n" * 13 + "\n".join(line.strip() for line in lines[13:15]))
    os.utime(script, (0, 0))  # a script that is newer than its dumps is not quoted
    printed = " ".join(verify(REAL / "pickle").summary().split())
    parts = re.split(r"\.\.\./?", " ".join(shown.split()))
    assert "diverged" in shown and re.search(".*".join(map(re.escape, parts)), printed)


def test_dumps_that_agree_prove_nothing(check):
    report = check(dump(SUM, GATHER, SUM), dump(SUM, GATHER))
    assert is_open(report) and "no difference in 2 calls on 2 ranks" in str(report)
    assert "does not show waits" in str(report) and len(report.notes) == 1


@pytest.mark.parametrize(
    ("one", "other", "differ"),
    [
        (SUM, GATHER, True),
        (SUM, call("all_reduce", 5), True),
        (SUM, call("all_reduce", input_dtypes=["Int"]), True),
        (SUM, call("all_reduce", input_sizes=[[2, 2]]), False),
        (call("all_reduce", input_dtypes=[]), call("all_reduce", 5, input_dtypes=[]), True),
        (GATHER, call("_all_gather_base", output_sizes=[[8]]), False),
        (call("reduce_scatter"), call("_reduce_scatter_base", input_sizes=[[8]]), False),
        (call("reduce_scatter"), call("reduce_scatter", output_sizes=[[2]]), True),
        (call("gather"), call("gather", output_sizes=[]), False),
        (call("gloo:scatter"), call("gloo:scatter", input_sizes=[]), False),
        (call("gloo:scatter"), call("gloo:scatter", 5), True),
        (call("scatter"), call("scatter", 0), False),
        (call("all_to_all"), call("all_to_all", 9), False),
        (call("novel"), call("novel", 9), False),
        (call("novel"), SUM, True),
        (SUM, call("gloo:barrier"), False),
        (batch("_reduce_oop", "_reduce_oop"), batch("_reduce_oop"), True),
        (batch("_reduce_oop", "_reduce_oop"), batch("_reduce_oop")[:1], False),
        (call("send 0->1"), call("recv 1<-0"), False),
        (call("send 0->1"), call("recv 1<-0", 5), True),
        (call("send 0->1"), call("send 1->0", 5), False),
        (batch("send 0->1"), batch("recv 1<-0", size=5), True),
        (batch("send 0->1"), call("recv 1<-0", 5), False),
        (batch("send 0->1", is_p2p=False), [GATHER], False),
    ],
)
def test_calls_differ_in_their_kind_or_elements(check, one, other, differ):
    assert check(dump(SUM, one), dump(SUM, other)).verdict == ("refuted" if differ else "unknown")


def test_the_minority_is_named_and_only_its_first_slip(check):
    many = dump(*[SUM] * 7)
    finding = only_finding(check(many, many, dump(*[SUM] * 5, GATHER, GATHER), many))
    assert finding.message == (
        "rank 2 diverged at collective 6 of group 0 (default_pg): rank 2 called all_gather of "
        "Float[4]; ranks 0, 1 and 3 called all_reduce of Float[4]"
    )
    assert [step[:10] for step in finding.witness] == ["alike at 3", "alike at 4", "alike at 5"]


def test_the_oldest_mismatches_are_shown_and_the_rest_counted(check):
    dumps = [
        dump(*(call("all_reduce", size, group=f"g{g}", time_created_ns=9 - g) for g in range(8)))
        for size in (1, 2)
    ]
    report = check(*dumps)
    assert len(report.findings) == 6 and "of group g7:" in report.findings[0].message
    assert "messages has 2 later causes of failure, not shown" in report.notes


def test_rings_are_aligned_by_their_numbers(check):
    calls = [call("all_reduce", size) for size in range(6)]
    report = check(dump(*calls, lost=1), dump(*calls, lost=3))
    assert is_open(report) and "no difference in 2 calls" in str(report)  # the oldest may be cut
    assert "earlier calls of ranks 0 and 1 are gone" in str(report)
    assert only_finding(check(dump(*calls, SUM, lost=1), dump(*calls, GATHER, lost=3)))


def test_a_coalesced_call_that_the_ring_has_cut_is_not_compared(check):
    calls = [batch("_reduce_oop", "_broadcast_oop")]
    assert is_open(check(dump(*calls, lost=1), dump(*calls)))
    assert only_finding(check(dump(*calls, SUM, lost=1), dump(*calls, GATHER)))
    assert only_finding(check(dump(SUM), dump(GATHER)))
    gloo = call("gloo:barrier")
    assert only_finding(check(dump(gloo, gloo, lost=1), dump(gloo, call("gloo:reduce"))))
    assert only_finding(check(dump(OTHER, OTHER, SUM, lost=1), dump(GATHER)))


def test_messages_are_compared_only_if_both_ends_are_counted_from_the_start(check):
    sends = [call("send 0->1", size) for size in (1, 2)]
    receives = dump(*(call("recv 1<-0", size) for size in (1, 2)))
    assert "not compared" not in str(check(dump(*sends), receives))
    after_reset = dump(*sends, lost=1)
    after_reset["entries"][0]["record_id"] = 0
    for sender in (dump(*sends, lost=1), after_reset):
        report = check(sender, receives)
        assert is_open(report) and "sends and receives of group 0 are not compared" in str(report)
    finding = only_finding(check(dump(sends[0], sends[0]), receives))
    assert "at message 2 from member 0 to 1 of group 0" in finding.message


def test_groups_of_one_name_and_other_members_are_apart(check):
    left, right = dump(SUM, groups={"0": [0]}), dump(GATHER, groups={"0": [1]})
    assert is_open(check(left, right))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([SUM, SUM, call("all_gather", collective_seq_id=1)], "its numbers start again"),
        ([SUM, call("send 0->1", collective_seq_id=2), GATHER], "its sends seem to take up"),
    ],
)
def test_a_group_whose_numbers_mislead_is_left_out(check, entries, cause):
    report = check(dump(GATHER, SUM, SUM), dump(*entries))
    assert is_open(report) and f"group 0 is not compared, since {cause}" in str(report)


@pytest.mark.parametrize(("pg_id", "compared"), [(0, True), (3, False)])
@pytest.mark.parametrize("group", ["0", "1"])
def test_groups_of_a_second_world_do_not_meet_their_namesakes(check, group, pg_id, compared):
    report = check(
        dump(call("barrier", pg_id=0), call("all_reduce", group=group, pg_id=0)),
        dump(call("barrier", pg_id=pg_id), call("all_gather", group=group, pg_id=pg_id)),
    )
    assert is_open(report) == ("the default group was made more than once" in str(report))
    assert is_open(report) != compared


def stall(report):
    assert is_open(report)
    return report.claim("deadlock-free").reason


def test_a_rank_that_has_not_arrived_is_named_but_may_only_be_late(check):
    assert stall(check(dump(GATHER, OPEN, OPEN), dump(GATHER), dump(GATHER, OPEN))) == (
        "ranks 0 and 2 had launched collective 2 of group 0 (default_pg), all_reduce of Float[4], "
        "and rank 1 had not; rank 1 last launched all_gather of Float[4] on group 0"
    )
    assert stall(check(dump(OPEN), dump(), dump(OPEN))).endswith("rank 1 has logged no call")


def test_members_come_from_the_dumps_where_they_are_given(check):
    groups = {"1": [0, 2, 4]}
    report = check(dump(OTHER, groups=groups), dump(), dump(SUM, SUM, lost=1))
    assert "and rank 2 had not" in stall(report)
    assert report.notes[0].startswith("there is no dump of ranks 3 and 4")


def test_a_rank_whose_ring_may_have_lost_a_call_is_not_blamed(check):
    ended, busy = call("gloo:barrier", state="scheduled"), call("all_reduce", group="1")
    assert "had not" not in stall(check(dump(ended), dump(ended, busy, lost=1)))
    assert "rank 1 had not" in stall(check(dump(ended), dump(busy)))


def test_calls_that_had_not_ended_are_named(check):
    assert stall(check(dump(SUM, OPEN), dump(SUM, OPEN))).endswith("and it had not ended")
    report = check(
        dump(batch("send 0->1"), batch("recv 0<-1", done=False)), dump(call("send 1->0"))
    )
    assert stall(report) == "rank 0's recv 0<-1 of Float[4] on group 0 had not ended"
    assert not any("had not" in note for note in report.notes)


def test_a_long_list_of_stalls_is_cut(check):
    report = check(*[dump(call(f"send {rank}->0", done=False)) for rank in range(9)])
    assert sum("had not ended" in note for note in report.notes) == 6
    assert "and 2 more like that" in report.notes


def test_unended_launches_in_crossing_orders_are_a_deadlock(check):
    finding = only_finding(check(dump(OPEN, OTHER), dump(OTHER, OPEN)), "deadlock-free")
    assert finding.code == "deadlock" and finding.message.startswith("ranks 0 and 1 launched")
    assert (
        "rank 1 launched all_reduce of Float[4] (collective 1 of group 1) before "
        "all_reduce of Float[4] (collective 1 of group 0 (default_pg))"
    ) in finding.witness
    assert is_open(check(dump(OPEN, OTHER), dump(OPEN, OTHER)))
    assert is_open(check(dump(OPEN, OTHER), dump(OTHER, SUM)))
    on_gloo = [call("gloo:barrier", group=group, done=False) for group in "01"]
    assert is_open(check(dump(*on_gloo), dump(*on_gloo[::-1])))


def uneven(part, *sizes, done=True):
    """What NCCL logs of a list `all_gather` or `reduce_scatter` whose sizes differ."""
    closing = "ALLGATHER_coalesced" if part == "_broadcast_oop" else "REDUCE_SCATTER_coalesced"
    parts = [call(part, size, done=False) for size in sizes]
    return [*parts, call(closing, done=done, input_sizes=[], output_sizes=[])]


@pytest.mark.parametrize("part", ["_broadcast_oop", "_reduce_oop"])
def test_uneven_sizes_are_legal_if_all_ranks_give_the_same_list(check, part):
    own = dump(uneven(part, 2, 3), SUM)
    report = check(own, own)
    assert is_open(report) and "no difference in 2 calls" in str(report)
    assert "had not ended" not in str(report)
    finding = only_finding(check(own, dump(uneven(part, 2, 5), SUM)))
    assert f"rank 0 called {part} of Float[3]; rank 1 called {part} of Float[5]" in finding.message


@pytest.mark.parametrize("part", ["_broadcast_oop", "_reduce_oop"])
def test_an_uneven_call_whose_closing_entry_was_left_out_has_ended(check, part):
    unended = uneven(part, 2, 3, done=False)
    assert only_finding(check(dump(unended, OTHER), dump(OTHER, unended)), "deadlock-free")
    assert is_open(check(dump(unended[:-1], OTHER), dump(OTHER, unended)))


def test_two_ranks_that_both_send_first_are_a_deadlock_unless_batched(check):
    names = [("send 0->1", "recv 0<-1"), ("send 1->0", "recv 1<-0")]
    plain = [dump(*(call(name, done=False) for name in own)) for own in names]
    assert only_finding(check(*plain), "deadlock-free")
    assert is_open(check(*(dump(batch(*own, done=False)) for own in names)))


def test_a_missing_rank_is_noted_and_hides_no_mismatch(check):
    report = check(dump(SUM), None, dump(GATHER))
    assert only_finding(report) and report.notes[0].startswith("there is no dump of rank 1;")


def test_a_report_says_what_it_compared_and_takes_for_granted(check):
    placed = call("all_reduce", frames=[{"filename": "train.py", "line": 3}])
    report = check(dump(placed, OTHER), dump(GATHER, call("barrier", group="1")))
    assert report.claim("messages").covered == "2 calls on 2 ranks" and len(report.findings) == 2
    assert "of one run" in report.assumptions[0] and "no source lines" not in str(report)


def test_a_call_that_has_ended_on_one_rank_is_no_stall(check):
    assert "had" not in stall(check(dump(SUM), dump(OPEN), dump()))
    ended, going = (call("gloo:barrier", done=False, retired=retired) for retired in (True, False))
    assert "had" not in stall(check(dump(ended), dump(going)))


def test_only_the_messages_that_both_ends_have_logged_are_compared(check):
    send, receive = call("send 0->1"), call("recv 1<-0")
    assert "no difference in 1 call on" in str(check(dump(send, send), dump(receive)))
    wrapped = dump(OTHER, send, lost=1)
    assert "are not compared" in str(check(wrapped, dump(receive)))
    to_itself = dump(call("send 0->0"), call("recv 0<-0", done=False))
    assert "not compared" not in str(check(to_itself | {"entries": to_itself["entries"][1:]}))
