import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.codecache import BypassFxGraphCache

from examples.models import init_group, sharded, toy_cost
from schedproof import declare_effects, inductor_options
from schedproof.inductor.cache_key import cache_key
from schedproof.specs.fx import declared
from tests.support.inductor import c10d, cache_hits, code_of, compiled_reports, letters

pytestmark = pytest.mark.usefixtures("no_cxx")


def test_a_hit_in_either_cache_is_proved_and_reported_alike():
    [first] = compiled_reports()
    assert first and cache_hits() == (0, 0)
    assert any("the simulated step goes from" in note for note in first.notes)
    assert compiled_reports() == [first] and cache_hits() == (1, 1)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        compiled_reports()
        [again] = compiled_reports()
    assert cache_hits() == (1, 0) and (again.claims, again.notes) == (first.claims, first.notes)


def test_no_rank_gets_the_graph_of_another():
    codes = []
    for rank in (0, 1):
        init_group(rank, 2)
        [report] = compiled_reports(others={"bucket_all_gathers_fx": "all"})
        assert report and cache_hits() == (0, 0)
        codes.append(code_of(report).partition("def call")[2])
    assert codes[0] != codes[1]


def test_another_option_or_declaration_is_a_miss(monkeypatch):
    monkeypatch.setattr(declared, "_DECLARED", {})
    compiled_reports()
    compiled_reports(max_memory_growth=0)
    assert cache_hits() == (0, 0)
    declare_effects(torch.ops.aten.sort.default)
    compiled_reports()
    assert cache_hits() == (0, 0)


def test_a_cost_function_is_cached_only_under_its_uuid():
    scale = {"launch": 1}

    def cost(node):
        return toy_cost(node) * (scale["launch"] if "c10d" in str(node.target) else 1)

    def gain():
        [report] = compiled_reports(cost=cost)
        assert letters(code_of(report)) == "LLwMwM"
        return next(note for note in report.notes if "simulated" in note)

    cheap, scale["launch"] = gain(), 7
    assert gain() != cheap and cache_hits() == (0, 0)
    cost.uuid = lambda: scale["launch"]
    assert gain() == gain() and cache_hits() == (1, 1)
    scale["launch"] = 1
    assert gain() == cheap


def test_the_key_needs_a_uuid_of_each_function_and_no_process_group():
    def cost(node):
        return 1

    cost.uuid = lambda: None
    with pytest.raises(BypassFxGraphCache, match="cost has no uuid"):
        cache_key({"cost": cost})
    with pytest.raises(BypassFxGraphCache, match="no graph to draw"):
        cache_key({"show": "pages"})
    in_a_group = cache_key({"latency": 1})
    assert in_a_group != cache_key({"latency": 2})
    torch.distributed.destroy_process_group()
    assert cache_key({"latency": 1}) != in_a_group


def test_a_hit_proves_the_backward_code_too():
    def train():
        reports = []
        torch._dynamo.reset()
        counters.clear()
        step = torch.compile(
            lambda w: c10d.wait_tensor(c10d.all_reduce(w @ w, "sum", "0")),
            options=inductor_options(on_report=reports.append),
        )
        step(torch.ones(8, 8, requires_grad=True)).sum().backward()
        return reports

    forward, backward = train()
    assert forward and backward and forward.source != backward.source
    assert train() == [forward, backward] and cache_hits() == (2, 1)


def test_each_graph_is_drawn_though_it_was_compiled_before(tmp_path):
    for _ in range(2):
        compiled_reports(show=tmp_path)
    assert len(list(tmp_path.glob("*.html"))) == 2


@pytest.mark.nightly
@pytest.mark.parametrize("allowed", [False, True])
def test_an_autograd_function_is_cached_just_when_it_is_without_our_options(allowed):
    model = sharded(torch.nn.Linear(8, 8, bias=False), 0, 2)
    with torch._functorch.config.patch(autograd_cache_allow_custom_autograd_functions=allowed):
        for options in ({}, inductor_options()):
            for _ in range(2):
                torch._dynamo.reset()
                counters.clear()
                torch.compile(model, options=options)(torch.ones(8, 8)).sum().backward()
            assert cache_hits() == (2, allowed)
