"""`peer-owner`: over UDMA, all of a rank's transfers with one peer run on one odd vector core.

A rank has one queue pair for each peer, and upstream lets only one core post to it. No plan can
say that, since the transfers touch different rows. Copies within a rank may run anywhere.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from schedproof.specs.claims import amend, unchecked
from schedproof.specs.megakernel.config import Core
from schedproof.specs.megakernel.kernel import KernelLayout
from schedproof.specs.megakernel.lowering import LoweredConfigs
from schedproof.specs.megakernel.moe_stages import Transfer
from schedproof.specs.megakernel.reading import RankWiring
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

CLAIM = "peer-owner"
_MOST_FINDINGS = 6


def with_peer_owners(report: Report, subject: LoweredConfigs) -> Report:
    """Only a layer that uses UDMA gets the claim."""
    layout = subject.reading.layout
    ranks = {rank: each for rank, each in enumerate(subject.reading.wirings) if each.udma}
    if not ranks:
        return report
    if skipped := unchecked(CLAIM, report.claims):
        return amend(report, [skipped])
    faults = (fault for rank, wiring in ranks.items() for fault in _faults(layout, rank, wiring))
    findings = list(islice(faults, _MOST_FINDINGS))
    claim = Claim(
        claim=CLAIM,
        verdict=Verdict.REFUTED if findings else Verdict.PROVED,
        engines=["graph"],
        covered=counted(len(ranks) * (layout.ranks - 1), "queue pair"),
    )
    return amend(report, [claim], findings)


def _faults(layout: KernelLayout, rank: int, wiring: RankWiring) -> Iterator[Finding]:
    """At most one finding for each peer. The queues must be a permutation."""
    worker_of = np.empty(layout.task_count, np.int64)
    for index, worker in enumerate(wiring.workers):
        worker_of[worker.tasks] = index
    peer_of = np.full(layout.task_count, rank)
    for stage, rows in layout.spans():
        if isinstance(stage, Transfer):
            peer_of[rows] = stage.peers()
    remote = np.flatnonzero(peer_of != rank)
    if not len(remote):
        return
    remote = remote[np.argsort(peer_of[remote], kind="stable")]
    for tasks in np.split(remote, layout.ranks - 1):  # every peer has as many
        main = np.bincount(worker_of[tasks]).argmax()
        owned, others = tasks[worker_of[tasks] == main], tasks[worker_of[tasks] != main]
        peer, owner = peer_of[tasks[0]], wiring.workers[main]
        first = layout.task_name(rank, int(owned[0]))
        hint = f"put every transfer of rank {rank} with rank {peer} on one odd vector core"
        if len(others):
            second, other = layout.task_name(rank, int(others[0])), worker_of[others[0]]
            yield Finding(
                code="shared-peer",
                claim=CLAIM,
                tasks=[first, second],
                message=f"{first} runs on rank{rank}/{owner.name} and {second} on rank{rank}/"
                f"{wiring.workers[other].name}, so two cores post to the queue pair of rank {peer}",
                count=len(others),
                hint=hint,
            )
        # Under layout 0, the MoE kernel's lanes are the odd cores.
        elif owner.core is Core.CUBE or not (wiring.dealt_in_turn or owner.number % 2):
            yield Finding(
                code="misplaced-peer",
                claim=CLAIM,
                tasks=[first],
                message=f"{first} and the other transfers with rank {peer} run on "
                f"rank{rank}/{owner.name}, which is no odd vector core",
                count=len(tasks),
                hint=hint,
            )
