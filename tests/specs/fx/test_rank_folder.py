"""Which files of a folder are ranks, and which launches show that one is missing."""

from types import SimpleNamespace

import pytest

from schedproof import InputError
from schedproof.proofs.fx.rank_folder import if_whole
from schedproof.specs.claims import PLAN
from schedproof.specs.fx.live import read_graph
from schedproof.specs.fx.rank_folder import RankFolder, read_folder
from schedproof.specs.report import Report
from tests.support.fx import graph, send


def test_a_launch_in_a_body_needs_its_peer_and_other_files_are_no_ranks(tmp_path):
    for name in ("rank0.pt2", "notes.txt"):
        (tmp_path / name).touch()
    records = read_graph(graph(attributes={"f": graph(s=send("%x", 1))}))
    folder = read_folder(tmp_path, lambda _: SimpleNamespace(records=records))
    assert folder.missing == "rank1.pt2 is missing, though s in rank0.pt2 needs at least 2 ranks"


def test_what_is_no_regular_file_is_not_opened(tmp_path):
    (tmp_path / "rank0.pt2").mkdir()
    with pytest.raises(InputError, match="not a regular file"):
        read_folder(tmp_path, None)


def test_only_a_folder_adds_the_assumption_that_it_is_whole():
    report = Report(claims=[], assumptions=["earlier"])
    assert if_whole([None], None, lambda: report).assumptions == ["earlier"]
    assumed = if_whole(RankFolder([None]), None, lambda: report).assumptions
    assert assumed == ["earlier", "there is no rank beyond the folder's 1 file"]


@pytest.mark.parametrize(("same_nodes", "more"), [(True, []), (False, ["same-values"])])
def test_a_missing_rank_leaves_each_claim_of_the_check_unknown(tmp_path, same_nodes, more):
    (tmp_path / "rank1.pt2").touch()
    folder = read_folder(tmp_path, lambda _: SimpleNamespace(records=[]))
    report = if_whole(folder, None, None, same_nodes=same_nodes)
    verdicts = {each.claim: each.verdict for each in report.claims}
    assert verdicts == dict.fromkeys([*PLAN, *more], "unknown")
