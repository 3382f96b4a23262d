"""Real runs of stored wrappers and their mutants judge the verdicts."""

import re

import pytest
import torch
import torch.distributed as dist

from schedproof import verify
from schedproof.specs.wrapper import read_wrapper
from tests.support.gloo_pool import GlooPool, RanksHung, let_the_others_run
from tests.support.limits import sampled
from tests.support.wrappers import outcome, stored, sunk_waits


def loaded(text):
    """These have no kernels, so they need none of Inductor, whose import takes seconds."""
    names = {"extern_kernels": torch, "__name__": "wrapper"}
    exec(re.sub(r"(?m)^(from torch._inductor|.*async_compile|alloc_from_pool).*", "", text), names)
    return names["call"]


def agrees(rank, texts, reference, seed):
    """Rank 1 starts only once rank 0 has got as far as it can."""
    inputs = torch.randn(2, 8, 8, generator=torch.Generator().manual_seed(2 * seed + rank))
    call = loaded(texts[rank])
    dist.barrier()
    if rank == 1:
        let_the_others_run()
    got = [each.clone() for each in call(list(inputs.clone()))]
    dist.barrier()
    true = loaded(reference[rank])(list(inputs))
    return all(map(torch.equal, got, true))


def verdict(texts):
    return outcome(verify([read_wrapper(text, name="w.py") for text in texts], engine="graph"))


@pytest.mark.usefixtures("no_copies")
def test_no_mutant_that_goes_wrong_is_proved():
    original = stored("one_rank/matmuls.py")
    mutants = list(sunk_waits(original))
    dropped = [each for each in mutants if each[1] is None]
    seen = set()
    with GlooPool(2) as pool:
        for seed, (wait, by, text) in enumerate([*dropped, *sampled(mutants, every=4)]):
            said = verdict([text, text])
            right = all(pool.run(agrees, [text, text], [original] * 2, seed))
            assert right or said == "race", (wait, by)
            seen.add((said, right))
    assert {("proved", True), ("race", False)} <= seen


def test_inductor_s_reuse_in_flight_gives_wrong_numbers():
    racy = stored("wait_on_view.race/rank0.py")
    mended = racy.replace(
        "buf0; del buf0  # reuse", "empty_strided_cpu((8, 8), (8, 1), torch.float32)"
    )
    assert (verdict([racy] * 2), verdict([mended] * 2)) == ("race", "proved")
    with GlooPool(2) as pool:
        assert all(pool.run(agrees, [mended] * 2, [mended] * 2, 0))
        assert any(not all(pool.run(agrees, [racy] * 2, [mended] * 2, seed)) for seed in range(20))


def test_inductor_s_reuse_of_a_sent_buffer_hangs():
    hanging = [stored(f"reused_send.deadlock/rank{rank}.py") for rank in (0, 1)]
    fresh = "empty_strided_cpu((8, 8), (8, 1), torch.float32)"
    mended = [re.sub(r"buf\d+; del buf\d+  # reuse", fresh, text) for text in hanging]
    assert (verdict(hanging), verdict(mended)) == ("deadlock", "proved")
    with GlooPool(2, still=3) as pool:
        assert all(pool.run(agrees, mended, mended, 0))
        with pytest.raises(RanksHung):
            pool.run(agrees, hanging, mended, 0)


@pytest.mark.nightly
def test_the_example_compiles_finds_the_reuse_and_shows_wrong_numbers():
    from examples import buffer_in_flight  # it imports Inductor, which takes seconds

    (_, safe, no_error), (_, racy, error) = buffer_in_flight.main()
    assert (outcome(safe), outcome(racy)) == ("proved", "race")
    assert no_error < 1e-5 < 1e-2 < error
