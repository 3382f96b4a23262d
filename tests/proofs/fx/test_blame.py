"""A graph's finding names the nodes whose change of order causes it."""

import torch

from tests.support.fx import check, gather, graph, reduce, reordered, wait

aten = torch.ops.aten


def gathering():
    return graph(
        y=(aten.mul.Tensor, "%x", 2),
        sent=gather("%y"),
        got=wait("%sent"),
        bump=(aten.add_.Tensor, "%y", 1),
        idle=(aten.neg.default, "%z"),
        returns="got bump idle",
    )


def test_a_wait_that_sank_past_a_write_is_blamed_and_a_harmless_move_is_not():
    before = gathering()
    report = check(reordered(before, "idle y sent bump got"), before)
    assert {finding.blame.text for finding in report.findings} == {
        "in the baseline, got stood before bump; undoing that removes this finding"
    }
    assert check(reordered(before, "idle y sent got bump"), before)


def test_ranks_that_changed_alike_are_blamed_together():
    before = gathering()
    after = reordered(before, "idle y sent bump got")
    blame = check([after, after], [before, before]).findings[0].blame
    assert blame.text.startswith("in the baseline, on every rank, got stood before bump;")
    assert blame.tasks == ("rank0:got", "rank1:got", "rank0:bump", "rank1:bump")


def test_the_one_rank_that_swapped_its_collectives_is_blamed():
    before = graph(a=reduce("%x"), b=reduce("%z"), wa=wait("%a"), wb=wait("%b"), returns="wa wb")
    after = [reordered(before, "a b wb wa"), reordered(before, "b a wa wb")]
    blame = check(after, [before, before]).findings[0].blame
    assert blame.text.startswith("in the baseline, rank1:a stood before rank1:b; undoing that")
