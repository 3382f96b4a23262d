"""The verdict on each folder of reference images, as the command gives it."""

import json

import pytest

from tests.support.cli import run
from tests.support.shared import DATA

UPSTREAM = DATA / "upstream"
PROVED = ("proved", "proved", set())
#: Only the events and queues are understood.
DEADLOCK_FREE = ("unknown", "proved", set())
DEADLOCK = ("refuted", "refuted", {"deadlock-free"})
NOTHING_TO_PROVE = ("unknown", "unknown", set())

#: The verdict, that of `deadlock-free`, and the claims that have findings.
EXPECTED = {
    "gate_route": NOTHING_TO_PROVE,
    "gate_route_grad": NOTHING_TO_PROVE,
    "gate_route_grad_k1": NOTHING_TO_PROVE,
    "kda_allgather_h21_cp3": DEADLOCK,
    "kda_ulysses_h8_cp2": DEADLOCK_FREE,
    "mhc_fwd": PROVED,
    "moe_bwd_clamp": PROVED,
    "moe_bwd_eoi": PROVED,
    "moe_bwd_fp32_dw": PROVED,
    "moe_bwd_offline_pull": PROVED,
    "moe_bwd_offline_push": PROVED,
    "moe_bwd_online": PROVED,
    "moe_fwd_batched": DEADLOCK_FREE,
    "moe_fwd_clamp_after": PROVED,
    "moe_fwd_compact": PROVED,
    "moe_fwd_eoi": PROVED,
    "moe_fwd_offline_pull": PROVED,
    "moe_fwd_offline_push": PROVED,
    "moe_fwd_one_core_hang": DEADLOCK,
    "moe_fwd_online": PROVED,
    "moe_fwd_ragged_tiles": PROVED,
    "moe_fwd_udma": PROVED,
}


@pytest.mark.parametrize("engine", ["graph", pytest.param("auto", marks=pytest.mark.nightly)])
@pytest.mark.parametrize("folder", sorted({*EXPECTED, *(p.name for p in UPSTREAM.iterdir())}))
def test_each_folder_gets_its_verdict(folder, engine):
    done = run("verify", UPSTREAM / folder, "--engine", engine, "--format", "json")
    (result,) = json.loads(done.stdout)["results"]
    claims = {claim["claim"]: claim["verdict"] for claim in result["claims"]}
    faulted = {finding["claim"] for finding in result["findings"]}
    assert (result["verdict"], claims["deadlock-free"], faulted) == EXPECTED[folder]
    assert done.returncode == {"proved": 0, "refuted": 1, "unknown": 3}[result["verdict"]]
