"""Which ranks some wrappers stand for, and whether one is missing."""

import pytest

from schedproof import InputError
from schedproof.specs.wrapper import read_wrapper
from schedproof.specs.wrapper.wrapper import WrapperRanks, as_ranks, read_wrapper_file
from tests.support.wrappers import text_of, wrapper


@pytest.mark.parametrize(
    ("call", "needed"),
    [
        ("all_reduce(x, 'sum', '0')", 1),
        ("isend(x, 0, 7, '0')", 2),
        ("isend(x, 2, 0, '0')", 3),
        ("irecv(x, w.size(0), 0, '0')", 2),
        ("broadcast(x, 3, '0')", 4),
        ("all_gather_into_tensor(x, 3, '0')", 3),
        ("all_gather_into_tensor(x, w.size(0), '0')", 1),
        ("all_to_all_single(x, [1, 1, 6], None, '0')", 3),
        ("all_reduce(x, [1, 2], '0')", 1),
    ],
)
def test_a_launch_shows_how_many_ranks_there_are_at_least(call, needed):
    own = [wrapper(f"c10d.{call}")]
    assert not WrapperRanks(calls=dict.fromkeys(range(needed), own)).missing
    if needed > 1:
        missing = WrapperRanks(calls=dict.fromkeys(range(needed - 1), own)).missing
        assert missing.startswith(f"rank {needed - 1} is missing")
        assert missing.endswith(f"at least {needed} ranks")


@pytest.mark.parametrize(
    ("ranks", "options", "missing"),
    [
        ((0, 1), {"world_size": 2}, ""),
        ((0, 1), {"world_size": 3}, "rank 2 is missing, though the world has 3 ranks"),
        ((0, 3, 2), {}, "rank 1 is missing, though there is a rank 3"),
        ((3,), {"lone": True}, ""),
        ((0, 1), {"lost": "it is cut short"}, "it is cut short"),
    ],
)
def test_a_gap_among_the_ranks_is_named(ranks, options, missing):
    assert WrapperRanks(calls=dict.fromkeys(ranks, ()), **options).missing == missing


def test_a_list_holds_one_rank_in_each_place():
    plain = wrapper("pass")
    log = WrapperRanks(calls={1: [plain, plain]}, lone=True, compile_order=True, lost="cut")
    assert as_ranks([]) is None and as_ranks([plain, "other"]) is None
    assert as_ranks([log]) is log and as_ranks([plain]).lone
    both = as_ranks([plain, log])
    assert both.calls == {0: [plain], 1: [plain, plain]}
    assert (both.lone, both.compile_order, both.lost) == (False, True, "cut")
    assert not as_ranks([plain, plain]).compile_order
    with pytest.raises(InputError, match="entry 0 of the list is rank 1"):
        as_ranks([log, plain])
    with pytest.raises(InputError, match="entry 1 of the list holds several ranks"):
        as_ranks([plain, both])


def test_a_file_is_read_with_its_rank_and_up_to_its_limit(tmp_path):
    (file := tmp_path / "w.py").write_text(text_of("pass"))
    assert read_wrapper_file(file, rank=3).rank == 3
    with pytest.raises(InputError, match="limit"):
        read_wrapper_file(file, max_bytes=100)
    with pytest.raises(InputError, match="this is no wrapper"):
        read_wrapper("import torch\n", name="w.py")
