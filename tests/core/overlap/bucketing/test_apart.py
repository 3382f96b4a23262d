"""Ranks that run the pass apart choose the same buckets, or say that they cannot form them."""

import random
import re

import pytest
import torch
import torch.nn.functional as F

from schedproof import InputError, snapshot
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.step import Step
from schedproof.frontends.compiling import Overlapper
from tests.support.buckets import (
    ALL,
    assert_proved,
    bucketed,
    config,
    gathered,
    reduced,
    scattered,
    traced,
    wire,
)
from tests.support.fx import c10d, order
from tests.support.limits import sampled


@torch.library.custom_op("bucketing_tests::logged", mutates_args=())
def logged(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


logged.register_fake(torch.empty_like)


def sharded(x, a, b, c):
    weights = []
    for shard in (a, b, c):
        weights.append(gathered(shard))
        x = x @ weights[-1]
    return [scattered(x.T @ (x := x @ weight.T)) for weight in reversed(weights)]


def sharded_graph(batch=4):
    return traced(sharded, (batch, 8), (4, 8), (4, 8), (4, 8))


def test_bucketing_is_off_by_default():
    given = sharded_graph()
    assert sorted(order(AutoOverlapPass().run(snapshot(given), PassConfig()))) == sorted(
        order(given)
    )


@pytest.mark.parametrize(
    ("settings", "launches"),
    [
        ({}, [("gather", 64, 64, 64), ("scatter", 32, 32, 32)]),
        ({"bucket_all_gathers": False}, [("gather", 64)] * 3 + [("scatter", 32, 32, 32)]),
        ({"bucket_reduce_scatters": False}, [("gather", 64, 64, 64)] + [("scatter", 32)] * 3),
        (
            {"bucket_bytes": 256},
            [("gather", 64, 64), ("gather", 64), ("scatter", 32), ("scatter", 32, 32)],
        ),
        ({"bucket_bytes": 255}, [("gather", 64)] * 3 + [("scatter", 32)] * 3),
        ({"max_memory_growth": 0.05}, [("gather", 64)] * 3 + [("scatter", 32)] * 3),
        (
            {"max_memory_growth": 0.7},
            [("gather", 64, 64), ("gather", 64), ("scatter", 32), ("scatter", 32, 32)],
        ),
    ],
)
def test_the_settings_choose_the_buckets(settings, launches):
    given = sharded_graph()
    after = bucketed(given, **settings)
    assert wire(after) == launches
    assert_proved(after, given, settings.get("max_memory_growth"))


@pytest.mark.parametrize(
    "settings",
    [{"bucket_all_gathers": 1}, {"bucket_bytes": -1}, {"bucket_bytes": 1e6}, {"latency": -1}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} must be"):
        PassConfig(**settings)


def test_unlike_collectives_do_not_share_a_launch():
    def step(a, b):
        others = reduced(a, op="max"), reduced(a.double()), reduced(a, "1"), reduced(a.cfloat())
        return reduced(a), *others, reduced(b), reduced(b.cfloat()), reduced(b[:0])

    after = bucketed(traced(step, 2, 3))
    assert [each for each in wire(after) if len(each) > 2] == [("reduce", 2, 3)]


def test_a_collective_that_needs_another_starts_a_new_bucket():
    def step(a, b, c):
        total = reduced(a) + reduced(b).sum()
        c.add_(total.sum())
        return reduced(c), reduced(a[:1])

    given = traced(step, 2, 3, 4)
    after = bucketed(given)
    assert wire(after) == [("reduce", 2, 3), ("reduce", 4, 1)]
    assert_proved(after, given)


def test_the_simulated_gain_is_that_of_the_graph_that_comes_out():
    given, overlap = sharded_graph(), AutoOverlapPass()
    after = Step(overlap.run(snapshot(given), config()))
    everything = range(len(after.nodes))
    assert overlap.gain.after.step == pytest.approx(after.time(everything), rel=1e-3)
    assert overlap.gain.after.peak == after.peak(everything)
    assert overlap.gain.after.step < overlap.gain.before.step / 2


@pytest.mark.parametrize(("latency", "step"), [(None, 12), (1, 16), (0, 18)])
def test_a_bucket_pays_the_latency_once(latency, step):
    given, overlap = traced(lambda *xs: [reduced(x) for x in xs], 3, 5, 10), AutoOverlapPass()
    overlap.run(given, config(cost=lambda node: node.meta["val"].numel(), latency=latency))
    assert overlap.gain.after.step == step


def test_costs_batches_and_peaks_may_differ():
    given = [sharded_graph(batch=2), sharded_graph(batch=4096)]
    costs = [lambda node: 1000 * ("c10d" in str(node.target)), lambda node: len(node.name)]
    after = [bucketed(g, cost=c, max_memory_growth=0.7) for g, c in zip(given, costs, strict=True)]
    assert wire(after[0]) == wire(after[1]) != wire(given[0])
    assert_proved(after, given, 0.7)


def test_a_rank_may_pad_its_uneven_shard_and_shape_it_otherwise():
    given = [
        traced(lambda a, b: (gathered(a), gathered(b)), (3, 2), (5, 2)),
        traced(lambda a, b: (gathered(a.flatten()), gathered(F.pad(b, (0, 0, 0, 1)))), 6, (4, 2)),
    ]
    assert [wire(bucketed(each)) for each in given] == [[("gather", 12, 20)]] * 2


def test_a_hint_chooses_nothing():
    def step(x, a):
        return reduced(x), reduced(a.new_ones(2)), reduced(x + 1), reduced(a.new_ones(3))

    for rows in (3, 1 << 20):
        after = bucketed(traced(step, rows, 7, mode="symbolic"), bucket_bytes=64)
        assert [each for each in wire(after) if len(each) > 2] == [("reduce", 2, 3)]


def test_other_groups_and_sends_may_lie_between_on_one_rank():
    def step(a, b, busy):
        first = reduced(a)
        if busy:
            c10d.wait_tensor(c10d.isend(a * 2, 1, 0, "0"))
            b = b + reduced(b, "1")
        return first, reduced(b)

    def step_of(busy):
        return lambda a, b: step(a, b, busy)

    for busy in (False, True):
        given = traced(step_of(busy), 2, 3)
        after = bucketed(given)
        assert wire(after) == [("reduce", 2, 3)]
        assert_proved(after, given)


@pytest.mark.parametrize(
    ("between", "words"),
    [
        (lambda x: c10d.wait_tensor(c10d.isend(x, 1, 0, "0")), "isend must stay between"),
        (
            lambda x: (reduced(x, "1"), reduced(torch.ones(1), "1", "max")),
            "all_reduce_1.* must stay between all_reduce and all_reduce_3",
        ),
        (logged, "logged must stay between .*declare_effects"),
        (torch.rand_like, "rand_like.* must stay between"),
    ],
)
def test_a_rank_that_cannot_form_the_buckets_raises_and_keeps_its_graph(between, words):
    given = traced(lambda a, b: (between(reduced(a)), reduced(torch.rand_like(b))), 2, 3)
    code = str(given.graph)
    with pytest.raises(InputError, match=f"cannot form the buckets.*{words}.*run_ranks"):
        AutoOverlapPass().run(given, config())
    assert str(given.graph) == code


@pytest.mark.parametrize("logs", [lambda r, b: r + b, lambda r, b: (r * 2).add_(b)])
def test_what_one_rank_logs_does_not_end_its_bucket(logs):
    def step_of(logs):
        return lambda a, b: (logs(reduced(a), b), reduced(b.mul_(2)))

    assert wire(bucketed(traced(step_of(lambda r, b: r), 2, 2))) == [("reduce", 2, 2)]
    with pytest.raises(InputError, match=r"add.* must stay between"):
        bucketed(traced(step_of(logs), 2, 2))


def hybrid_graph(shards="0", replicas="1"):
    def step(x, *given):
        gradients = []
        for shard in given:
            x = x @ gathered(shard, shards)
            gradients.append(reduced(scattered(x.T @ x, shards), replicas))
        return gradients

    return traced(step, (4, 8), *[(4, 8)] * 4)


@pytest.mark.parametrize(
    ("settings", "scatters", "reduces"),
    [
        ({}, [4], [4]),
        ({"bucket_all_reduces": False}, [4], [1, 1, 1, 1]),
        ({"bucket_all_reduces": False, "bucket_all_gathers": False}, [4], [1, 1, 1, 1]),
        ({"bucket_bytes": 256}, [2, 2], [1, 3]),
    ],
)
def test_hsdps_all_reduces_sink_behind_the_bucket_that_they_need(settings, scatters, reduces):
    given = [hybrid_graph(*groups) for groups in ("02", "03", "12", "13")]
    after = [bucketed(each, **settings) for each in given]
    assert [len(each) - 1 for each in wire(after[0]) if each[0] == "scatter"] == scatters
    assert [len(each) - 1 for each in wire(after[0], "2")] == reduces
    assert_proved(after[0], given[0])
    assert_proved(after, given)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "^buckets take 6 launches down to 2$"),
        ({"max_memory_growth": 0.05}, r"^no bucket.* limit of 19 b.* would be 2.*bytes \(256 "),
        ({"bucket_bytes": 256}, "^buckets take 6 launches down to 4; their limit of 256 b"),
        (
            {"bucket_all_gathers": False, "bucket_reduce_scatters": False},
            "^no bucket was formed of 6 transfers: no two of a kind",
        ),
    ],
)
def test_the_gain_says_what_held_the_buckets_back(settings, words):
    overlap = AutoOverlapPass()
    overlap.run(sharded_graph(), config(**settings))
    assert re.search(words, overlap.gain.notes()[-1])


def test_a_compile_warns_if_the_limit_allows_no_bucket(caplog):
    for options in ({"bucket_bytes": 256, "max_memory_growth": None}, {}):
        Overlapper(ALL | options).overlap(sharded_graph())
    [warning] = [each.getMessage() for each in caplog.records if each.name == "schedproof"]
    assert warning.startswith("no bucket was formed")


def test_a_rank_whose_budget_the_buckets_break_raises():
    given = traced(lambda x: [reduced(x * n).sum() for n in range(8)], 64)
    with pytest.raises(InputError, match=r"peak of .* budget is .* smaller bucket_bytes"):
        bucketed(given, bucket_bytes=1 << 20, max_memory_growth=0.05)


def test_a_bucket_is_not_waited_for_above_a_send_that_its_peer_may_need():
    def step(a, b):
        first, launched = reduced(a), c10d.all_reduce(b, "sum", "0")
        sent = c10d.isend(a * 2, 1, 0, "0")
        return first @ first, c10d.wait_tensor(launched), c10d.wait_tensor(sent)

    names = order(bucketed(traced(step, 2, 3)))
    assert names.index("isend") < names.index("wait_tensor")


def random_rank(seed, rank):
    """The ranks have the same collectives and ties. All else is each rank's own."""

    def step(*inputs):
        common, own, results = random.Random(seed), random.Random(f"{seed} {rank}"), []
        for x in inputs:
            for _ in range(own.randrange(3)):
                x = own.choice([torch.sin, torch.Tensor.t, lambda x: x.repeat(9, 1)[:4] * 2])(x)
            if results and common.random() < 0.3:
                x = x + common.choice(results).sum()
            results.append(common.choice([gathered, scattered, reduced])(x, common.choice("0001")))
            if own.random() < 0.3:
                results[-1].mul_(2)
        return [own.choice([torch.sum, lambda x: x])(each) for each in results]

    return traced(step, *[(4, 4)] * 7)


@pytest.mark.parametrize("seed", sampled(range(160), every=20))
def test_random_ranks_never_diverge(seed):
    given = [random_rank(seed, rank) for rank in range(2)]
    together = AutoOverlapPass().run_ranks(snapshot(given), config(max_memory_growth=0.2))
    assert_proved(together, given, 0.2)
    try:
        apart = [bucketed(each, bucket_bytes=200) for each in given]
    except InputError as error:
        assert "must stay between" in str(error)
    else:
        assert_proved(apart, given)
