import pytest

from schedproof import verify
from schedproof.core.megakernel import plan_moe
from tests.support.megakernel import UDMA, on_worker_queues, tiny


def with_vector_workers_swapped(first, second, **changes):
    configs = plan_moe(tiny(**UDMA, **changes))
    records, a, b = configs[1].worker_queues, 2 + first, 2 + second
    records[a], records[b] = records[b], records[a]
    return configs


def refuted(report):
    return [claim.claim for claim in report.claims if claim.verdict != "proved"]


@pytest.mark.parametrize("flag", [False, True])
def test_two_cores_that_send_to_one_peer_are_refuted(flag):
    """Rank 1's last local copy changes places with its last transfer to rank 0."""
    configs = plan_moe(tiny(**UDMA, udma_flag=flag))
    queue = configs[1].vector_task_indices
    assert queue.tolist() == [8, 10, 2, 3, 18, 19, 20, 9, 11, 0, 1, 16, 17]
    queue[[5, 12]] = queue[[12, 5]]
    report = verify(configs, engine="graph")
    assert refuted(report) == ["peer-owner"]
    (finding,) = report.findings
    assert (finding.code, finding.count) == ("shared-peer", 1)
    assert finding.tasks == ["rank1/dispatch/expert0/to0/tile0", "rank1/combine/expert3/to0/tile0"]
    assert finding.hint == "put every transfer of rank 1 with rank 0 on one odd vector core"
    assert finding.message == (
        "rank1/dispatch/expert0/to0/tile0 runs on rank1/vector3 and rank1/combine/expert3/to0/tile0"
        " on rank1/vector1, so two cores post to the queue pair of rank 0"
    )


@pytest.mark.parametrize("mode", ["push", "pull"])
def test_a_peer_on_an_even_core_is_refuted(mode):
    report = verify(with_vector_workers_swapped(2, 3, mode=mode), engine="graph")
    assert refuted(report) == ["peer-owner"]
    assert [(finding.code, finding.count) for finding in report.findings] == [("misplaced-peer", 4)]
    (task,) = report.findings[0].tasks
    assert task.startswith("rank1/dispatch/") and task.endswith("0/tile0")
    assert "rank 1 with rank 0" in report.findings[0].hint


def test_a_finding_counts_the_transfers_that_are_off_their_peers_core():
    configs = plan_moe(tiny(**UDMA))
    queue = configs[1].vector_task_indices
    queue[[4, 5, 11, 12]] = queue[[11, 12, 4, 5]]
    findings = verify(configs, engine="graph").findings
    assert [(finding.code, finding.count) for finding in findings] == [("shared-peer", 2)]


@pytest.mark.parametrize(("ranks", "covered"), [(1, "0 queue pairs"), (3, "6 queue pairs")])
def test_every_rank_has_a_queue_pair_for_each_other(ranks, covered):
    claim = verify(plan_moe(tiny(**UDMA, ep=ranks, experts=2 * ranks)), engine="graph").claim(
        "peer-owner"
    )
    assert (claim.verdict, claim.engines, claim.covered) == ("proved", ["graph"], covered)


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 3)])
def test_any_odd_core_will_do_and_local_copies_may_run_anywhere(first, second):
    report = verify(with_vector_workers_swapped(first, second), engine="graph")
    assert report.verdict == report.claim("peer-owner").verdict == "proved"


@pytest.mark.parametrize(("reorder", "verdict"), [(True, "proved"), (False, "refuted")])
def test_flagged_transfers_are_held_to_the_rule_under_layout_0_too(reorder, verdict):
    """With as many lanes as ranks, RATR happens to give each peer a lane."""
    configs = plan_moe(tiny(), reorder=reorder)
    for config in configs:
        config.tasks["extra_1"][config.tasks["task_type"] == 105] = 16
    assert verify(configs, engine="graph").claim("peer-owner").verdict == verdict


def test_a_layer_without_udma_does_not_get_the_claim():
    report = verify(on_worker_queues(plan_moe(tiny(poll_interval=1))), engine="graph")
    assert report.verdict == "proved"
    assert "peer-owner" not in [claim.claim for claim in report.claims]


def test_the_claim_is_unknown_if_a_task_is_lost_or_its_peer_is_in_doubt():
    lost, odd = plan_moe(tiny(**UDMA)), plan_moe(tiny(**UDMA))
    lost[0].vector_task_indices[0] = 99
    odd[0].tasks["task_index"][0] = 3
    for configs in (lost, odd):
        assert verify(configs, engine="graph").claim("peer-owner").verdict == "unknown"
