"""Elements through collectives, for one rank and for all, at sizes that could never be listed."""

import operator

import pytest
import torch
import torch.distributed._symmetric_memory
from torch._inductor.fx_passes import bucketing

from tests.support.fx import graph
from tests.support.values import c10d, compared, gather, judged, reduce, said, scatter, traced

#: Two of a 70B Llama's weights, and a vector, which 1,024 ranks can share.
WEIGHTS = [(28672, 8192), (8192, 28672), (8192,)]
CPU = torch.device("cpu")


def shards(size):
    return [(rows // size, *rest) for rows, *rest in WEIGHTS]


def gathered(size, rank, merge=bucketing.all_gather_merge_fn_to_trace, order=(0, 1, 2)):
    def bucket(*given):
        parts = [given[index] for index in order]
        return merge(parts, "0", size, torch.float32, [torch.float32] * 3, rank)

    return traced(bucket, *shards(size))


def each_gathered(size):
    return traced(lambda *given: [gather(x, size) for x in given], *shards(size))


@pytest.mark.parametrize("size", [2, 1024])
def test_inductors_buckets_are_proved_at_any_size(size):
    for merge in ("", "_custom_ops"):
        after = gathered(size, 1, getattr(bucketing, f"all_gather_merge_fn_to_trace{merge}"))
        assert said(judged(after, each_gathered(size))) == "proved"
    for merge in ("to_trace", "to_trace_custom_ops", "coalesced"):
        bucket = getattr(bucketing, f"reduce_scatter_merge_fn_{merge}")
        report = compared(
            lambda *given: [scatter(x, size) for x in given],
            lambda *given, bucket=bucket: bucket(list(given), "0", size, "sum", None, CPU),
            *WEIGHTS,
        )
        assert said(report) == "proved"
        assert sum("bucket" in each for each in report.assumptions) == 2


def test_a_bucket_of_several_types_converts_as_it_packs():
    def bucket(types):
        merge = bucketing.all_gather_merge_fn_to_trace_custom_ops
        return lambda x, y: merge([x, y], "0", 2, torch.bfloat16, types, 1)

    def apart(x, y):
        return [gather(x.bfloat16()), gather(y)]

    assert said(compared(apart, bucket([torch.bfloat16, torch.float32]))) == "proved"
    assert compared(apart, bucket([torch.float16, torch.float32])).verdict == "refuted"


def flat_bucket(x, y):
    """Right for an all-reduce, but a reduce-scatter's bucket needs a row for each rank."""
    out = scatter(torch.cat([x.view(-1), y.view(-1)]))
    return [each.view(-1, x.shape[1]) for each in out.chunk(2)]


def pad(x):
    return torch.cat([x[1:], x.new_zeros(1, x.shape[1])])


def by_rows(x, y):
    out = scatter(torch.cat([x.reshape(2, -1), y.reshape(2, -1)], 1).view(-1))
    return [each.view(-1, x.shape[1]) for each in out.chunk(2)]


def exchange(x):
    half = [x.shape[0] // 2] * 2
    return c10d.wait_tensor(c10d.all_to_all_single(x, half, half, "0"))


def broadcast(x, root):
    return c10d.wait_tensor(c10d.broadcast(x, root, "0"))


def both(collective):
    return lambda x, y: [collective(x), collective(y)]


def side_by_side(collective):
    return lambda x, y: [part.contiguous() for part in collective(torch.cat([x, y], 1)).chunk(2, 1)]


HUGE = [(2**20, 2**20)] * 2
SAME = {
    "all-reduce": (both(reduce), side_by_side(reduce)),
    "all-to-all": (both(exchange), side_by_side(exchange)),
    "broadcast": (both(lambda x: broadcast(x, 1)), side_by_side(lambda x: broadcast(x, 1))),
    "a broadcast as a gather": (lambda x, y: broadcast(x, 1), lambda x, y: gather(x).chunk(2)[1]),
    "padded rows": (both(lambda x: scatter(pad(x))), lambda x, y: by_rows(pad(x), pad(y))),
    "transposed": (both(lambda x: scatter(x.t())), lambda x, y: by_rows(x.t(), y.t())),
    "rows joined again": (both(scatter), both(lambda x: scatter(torch.cat(x.chunk(2))))),
}
DIFFERENT = {
    "packed flat": (both(scatter), flat_bucket),
    "reduction": (both(reduce), both(lambda x: reduce(x, "avg"))),
    "dropped": (both(reduce), lambda x, y: [reduce(x), y.clone()]),
    "root": (both(lambda x: broadcast(x, 1)), both(lambda x: broadcast(x, 0))),
    "ranks reversed": (both(gather), both(lambda x: torch.cat(gather(x).chunk(2)[::-1]))),
    "swapped": (both(exchange), lambda x, y: side_by_side(exchange)(y, x)),
}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(("cases", "verdict"), [(SAME, "proved"), (DIFFERENT, "refuted")])
def test_one_rank_and_all_agree_without_running_anything(ranks, cases, verdict):
    found = {}
    for name, functions in cases.items():
        before, after = ([traced(f, *HUGE) for _ in range(ranks)] for f in functions)
        found[name] = judged(after, before).verdict
    assert found == dict.fromkeys(cases, verdict)


@pytest.mark.parametrize("engine", ["graph", "z3", "auto"])
def test_a_lone_rank_may_not_send_other_data_in_a_collective_whose_result_it_ignores(engine):
    before = traced(lambda x, y: [reduce(x), x + y][1])
    after = traced(lambda x, y: [reduce(y), x + y][1])
    assert said(judged(after, before, engine=engine)).startswith("unknown: nothing exchanges what")
    assert said(judged(before, before, engine=engine)) == "proved"


def test_a_refutation_says_where_the_element_came_from():
    report = compared(*DIFFERENT["dropped"], *HUGE)
    assert said(report) == (
        "refuted: element [0, 0] of output 1 is element [0, 0] of input 1, and was the sum over "
        "group 0 of element [0, 0] of input 1"
    )
    assert (report.findings[0].tasks, report.findings[0].witness[0]) == (
        ["clone"],
        "on a group of 2 ranks",
    )


def test_all_ranks_must_pack_alike_and_gather_from_their_own_part():
    before = [each_gathered(2)] * 2
    assert said(judged([gathered(2, 0), gathered(2, 1)], before)) == "proved"
    assert "is not member 1's part" in said(judged([gathered(2, 0)] * 2, before))

    def crossed(x, y):
        return side_by_side(reduce)(y, x)[::-1]

    ours, theirs = traced(side_by_side(reduce)), traced(crossed)
    assert judged(theirs, traced(both(reduce))).verdict == "proved"
    text = said(judged([ours, theirs], [traced(both(reduce))] * 2))
    assert text.startswith("refuted: on rank 0, element [0, 0] of output 0 is the sum")


def test_ranks_that_put_in_different_things_are_followed_one_by_one():
    def scaled(bucket, factor):
        return traced(lambda x, y: bucket(x * factor, y))

    def ranks(bucket, factors):
        return [scaled(bucket, factor) for factor in factors]

    for collective in (reduce, gather):
        before = ranks(both(collective), (2, 3))
        assert judged(ranks(side_by_side(collective), (2, 3)), before).verdict == "proved"
        text = said(judged(ranks(side_by_side(collective), (2, 4)), before))
        assert text.startswith("refuted: on rank 0")


def test_a_dead_collective_may_go_only_if_it_is_dead_on_every_rank():
    before, after = traced(lambda x: [reduce(x), x + 1][1]), traced(lambda x: x + 1)
    assert "others may not; check them all" in said(judged(after, before))
    assert said(judged([after] * 2, [before] * 2)) == "proved"
    first, second = (
        traced(lambda x: [reduce(x[:2]), x + 1][1]),
        traced(lambda x: [reduce(x[2:]), x + 1][1]),
    )
    assert (judged(second, first).verdict, judged(before, first).verdict) == ("unknown", "proved")
    user = traced(lambda x: reduce(x))
    spoiled = traced(lambda x: [reduce(x * 2), x + 1][1])
    assert said(judged([spoiled, user], [before, user])).startswith("refuted: on rank 1")


def test_a_lone_rank_is_not_refuted_for_what_is_right_in_one_place():
    def own_half(rank):
        return traced(lambda x: reduce(x).chunk(2)[rank].clone())

    assert judged(traced(lambda x: scatter(x)), own_half(1)).verdict == "unknown"
    after = [traced(lambda x: scatter(x))] * 2
    assert judged(after, [own_half(0), own_half(1)]).verdict == "proved"
    assert judged(after, [own_half(1), own_half(0)]).verdict == "refuted"


def test_a_lone_rank_may_not_give_a_group_another_size():
    report = compared(lambda x: gather(x)[:8], lambda x: gather(x, 4)[:8])
    assert said(report) == (
        "unknown: all_gather_into_tensor takes group 0 to have 4 ranks, and another call 2"
    )
    assert compared(lambda x: gather(x), lambda x: gather(x, 4)).verdict == "refuted"


def test_a_size_that_only_the_rewritten_graph_states_is_assumed():
    assumption = "group 0 has 1 rank, as only the rewritten graph says"
    stated, silent = traced(lambda x: scatter(x, 1)), traced(lambda x: reduce(x))
    assert assumption in judged(stated, silent).assumptions
    assert assumption not in judged(stated, stated).assumptions


def test_two_groups_are_told_apart_by_their_members():
    before = [traced(lambda x: reduce(x, group="a"))] * 4
    after = [traced(lambda x: reduce(x, group="b"))] * 4
    groups = [{"a": [r // 2 * 2, r // 2 * 2 + 1], "b": [r % 2, r % 2 + 2]} for r in range(4)]
    assert judged(after, before, groups).verdict == "refuted"
    assert judged(after[0], before[0]).verdict == "unknown"


def test_an_uneven_all_to_all_depends_on_what_every_member_sends():
    def rank(sent, received, returns):
        return graph(
            a=(c10d.all_to_all_single.default, sent, received, [1, 3], "0"), returns=returns
        )

    before = [rank("%x", [1, 1], "a"), rank("%x", [3, 3], "")]
    assert judged([before[0], rank("%x", [3, 3], "")], before).verdict == "proved"
    assert judged([before[0], rank("%z", [3, 3], "")], before).verdict != "proved"


def test_tensors_of_symbolic_size_may_be_coalesced():
    def coalesced(op):
        return lambda x, y: [
            c10d.wait_tensor(r) for r in c10d.all_reduce_coalesced([x, y], op, "0")
        ]

    for op, verdict in (("sum", "proved"), ("max", "unknown")):
        assert (
            compared(both(reduce), coalesced(op), (3, 5), (7,), mode="symbolic").verdict == verdict
        )


@pytest.mark.parametrize("dim", [0, 1])
def test_async_tps_operators_are_a_collective_and_a_product(dim):
    def apart(x, w):
        whole = torch.cat(gather(x).chunk(2), dim)
        return (scatter(torch.cat((whole @ w).chunk(2, dim))),)

    def fused(first, op):
        return graph(
            inputs={"x": torch.ones(2, 2, 4), "w": torch.ones(4, 4)},
            **first,
            s=(torch.ops.symm_mem.fused_matmul_reduce_scatter.default, "%a", "%w", op, dim, "0"),
            returns="s",
        )

    call = (torch.ops.symm_mem.fused_all_gather_matmul.default, "%x", ["%w"], dim, "0")
    first = {"g": call, "a": (operator.getitem, "%g", 0)}
    before = traced(apart, (2, 2, 4), (4, 4))
    assert said(judged(fused(first, "sum"), before)) == "proved"
    assert judged(fused(first, "avg"), before).verdict == "unknown"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_collective_of_no_elements_gives_none(ranks):
    def exchanged(x):
        to_all = c10d.all_to_all_single.default(x[:, :0], [2, 2], [2, 2], "0")
        return [gather(x[:0]), scatter(x[:0]), reduce(x[:0]), to_all]

    def made(x):
        return [*(x.new_empty(0, 4) for _ in range(3)), x.new_empty(4, 0)]

    assert said(judged(*([traced(f) for _ in range(ranks)] for f in (exchanged, made)))) == "proved"
