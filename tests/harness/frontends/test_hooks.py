"""A checked pass in one of Inductor's hooks."""

import pickle

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.custom_graph_pass import (
    CustomGraphModulePass,
    CustomGraphPass,
    CustomInferenceAwareGraphPass,
)
from torch._inductor.utils import fresh_cache

from schedproof import checked, declare_effects
from schedproof.core.overlap import AutoOverlapPass
from schedproof.frontends import hooks
from tests.support.fx import graph

CLASSES = (CustomGraphPass, CustomInferenceAwareGraphPass, CustomGraphModulePass)


def hook(base=CustomGraphPass, uuid="mine"):
    class Hook(base):
        calls = ()

        def __call__(self, subject, **keywords):
            self.calls += ((type(subject), keywords),)

        def run(self):
            raise AssertionError("Inductor would not call this")

        def uuid(self):
            return uuid

    return Hook()


@pytest.mark.parametrize("base", CLASSES)
def test_it_has_the_classes_of_its_pass_and_no_others(base):
    own = hook(base)
    wrapped = checked(own)
    assert [isinstance(wrapped, each) for each in CLASSES] == [isinstance(own, c) for c in CLASSES]
    subject = graph() if base is CustomGraphModulePass else graph().graph
    wrapped(subject)
    assert own.calls == ((type(subject), {}),)


def test_a_pass_that_cannot_be_cached_is_not_when_it_is_checked():
    class Tuned(AutoOverlapPass):
        pass

    assert not isinstance(checked(print), CLASSES)
    assert [checked(each).uuid() for each in (print, hook(uuid=None), Tuned())] == [None] * 3


def test_all_that_decides_a_verdict_is_in_the_uuid(monkeypatch):
    options = {
        "same_nodes": False,
        "engine": "z3",
        "timeout": 5,
        "max_memory_growth": 0,
        "strict": True,
        "transport": "nccl",
    }
    plain = checked(hook())
    uuids = [plain.uuid(), checked(hook(uuid="other")).uuid(), checked(AutoOverlapPass).uuid()]
    assert checked(hook()).uuid() == uuids[0]
    uuids += [checked(hook(), **{name: value}).uuid() for name, value in options.items()]

    @torch.library.custom_op("hooks_test::kernel", mutates_args=())
    def kernel(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    declare_effects(kernel)
    uuids.append(plain.uuid())
    monkeypatch.setattr(hooks, "__version__", "99")
    uuids.append(plain.uuid())
    assert len(set(uuids)) == len(uuids)


def test_a_checked_hook_can_be_pickled_as_inductors_options_are():
    given = checked(AutoOverlapPass(), strict=True)
    again = pickle.loads(pickle.dumps(given))
    assert (type(again), again.uuid()) == (type(given), given.uuid())


def hits(some_pass):
    torch._dynamo.reset()
    counters.clear()
    torch.compile(lambda a: a @ a, options={"post_grad_custom_post_pass": some_pass})(torch.eye(4))
    return [
        counters["inductor"]["fxgraph_cache_hit"],
        counters["aot_autograd"]["autograd_cache_hit"],
    ]


def test_both_caches_hit_unless_the_gate_has_changed():
    with fresh_cache():
        assert [hits(checked(AutoOverlapPass())) for _ in range(2)] == [[0, 0], [1, 1]]
        strict = checked(AutoOverlapPass(), strict=True)
        assert (hits(strict), strict.report.verdict) == ([0, 0], "proved")


def test_a_pass_that_asks_is_told_whether_the_graph_is_for_inference():
    aware = hook(CustomInferenceAwareGraphPass)
    with fresh_cache():
        assert [hits(checked(aware)) for _ in range(2)] == [[0, 0], [1, 1]]
    assert aware.calls == ((torch.fx.Graph, {"is_inference": True}),)
