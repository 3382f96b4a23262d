from unittest import mock

import pytest
import torch
from torch._inductor import config, custom_graph_pass
from torch._inductor.custom_graph_pass import CustomSchedulerPass
from torch._inductor.utils import run_and_get_code

from schedproof import InputError, inductor_options
from tests.support.inductor import (
    cache_hits,
    code_of,
    compiled_reports,
    letters,
    prefetchable,
    shards,
)

pytestmark = pytest.mark.usefixtures("no_cxx")


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        ((), {"costs": None}, "inductor_options has no option 'costs'"),
        ((), {"engine": "fast"}, "engine must be"),
        ((), {"save": 3}, "save must be the path of a folder"),
        ((), {"check_passes": "yes"}, "check_passes must be True or False"),
        (("max-autotune",), {}, "takes a dict of Inductor's options"),
    ],
)
def test_a_bad_option_is_refused_at_once(args, options, cause):
    with pytest.raises(InputError, match=cause):
        inductor_options(*args, **options)


def test_a_torch_that_lacks_a_hook_is_refused(monkeypatch):
    monkeypatch.delattr(custom_graph_pass, "CustomSchedulerPass")
    with pytest.raises(InputError, match=r"pass\.CustomSchedulerPass, which torch .* lacks"):
        inductor_options()


def test_a_wrapper_that_is_not_python_is_refused():
    with pytest.raises(Exception, match="turn off cpp_wrapper and fx_wrapper"):
        compiled_reports(others={"fx_wrapper": True})


def test_another_compile_is_left_alone():
    reports = []
    ours = torch.compile(prefetchable, options=inductor_options(on_report=reports.append))
    # This helper takes Inductor's one callback for emitted code, and the proof must still be made.
    _, [code] = run_and_get_code(ours, *shards())
    assert (letters(code), len(reports)) == ("LLwMwM", 1)
    _, [code] = run_and_get_code(torch.compile(prefetchable), *shards())
    assert (letters(code), len(reports)) == ("LwMLwM", 1)
    assert "# schedproof:" not in code


def test_the_users_own_hooks_run_before_ours():
    seen = []

    def scheduler_hook(nodes):
        seen.append("scheduler")
        return nodes

    others = {
        "_pre_fusion_custom_pass": scheduler_hook,
        "post_grad_custom_pre_pass": lambda graph: seen.append("pre"),
    }
    with config.patch(post_grad_custom_post_pass=lambda graph: seen.append("global post")):
        [report] = compiled_reports(others=others, bucket_all_gathers=True)
    assert seen == ["pre", "global post", "scheduler"]
    assert report


def test_the_users_scheduler_hook_is_part_of_the_cache_key():
    class Hook(CustomSchedulerPass):
        uuid = mock.Mock()

        def __call__(self, nodes):
            return nodes

    for Hook.uuid.return_value, hits in ((1, 0), (1, 1), (2, 0)):
        with config.patch(_pre_fusion_custom_pass=Hook()):
            [report] = compiled_reports()
        assert cache_hits() == (hits, hits)
        assert letters(code_of(report)) == "LLwMwM"
