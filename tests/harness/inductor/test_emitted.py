import warnings
from unittest import mock

import pytest
import torch

from schedproof import NotProvedError
from schedproof.core.overlap import AutoOverlapPass
from schedproof.inductor import hook
from schedproof.inductor.emitted import prove_emitted
from schedproof.inductor.stamp import Stamp, StampedReport
from schedproof.proofs.settings import Settings
from tests.support.inductor import (
    c10d,
    code_of,
    compiled_reports,
    gather_then_reduce,
    letters,
    squares,
    text_only,
)


@pytest.fixture(scope="module")
def lines():
    with text_only():
        return code_of(*compiled_reports()).splitlines()


def proved(lines):
    return prove_emitted("\n".join(lines), Settings(), file="code.py", rank=0, transport="auto")


def calling(lines, callee):
    return [n for n, line in enumerate(lines) if f"{callee}(" in line and "#" not in line]


def test_code_that_reads_a_result_in_flight_raises(lines):
    last = calling(lines, "wait_tensor.default")[-1]
    with pytest.raises(NotProvedError, match=r"(?s)Inductor's code is not proved.*race"):
        proved(lines[:last] + lines[last + 1 :])


def test_a_swap_of_two_look_alike_launches_shows_against_the_stamp(lines):
    first, second = calling(lines, "all_gather_into_tensor.default")
    swapped = [*lines[:first], lines[second], *lines[first:second], *lines[second + 1 :]]
    expected = "runs all_gather_into_tensor_1 where the proved order has all_gather_into_tensor$"
    with pytest.warns(UserWarning, match=expected):
        [warning] = proved(swapped).warnings
    assert warning.code == "changed-order"
    assert warning.where == {"all_gather_into_tensor_1": f"code.py:{first + 1}"}


def test_a_call_that_the_code_lacks_shows_against_the_stamp(lines):
    last = calling(lines, "extern_kernels.mm")[-1]
    with pytest.warns(UserWarning, match="lacks mm_1, which the proved order has"):
        proved(lines[:last] + lines[last + 1 :])


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("wait_tensor.default(arg9_1)", "runs wait_tensor@.*, which the proved order lacks"),
        (None, "runs wait_tensor_1 more often than the proved order"),
    ],
)
def test_a_call_that_the_stamp_lacks_shows(lines, extra, expected):
    last, end = calling(lines, "wait_tensor.default")[-1], calling(lines, "extern_kernels.mm")[-1]
    added = [lines[last]]
    if extra:
        added = [
            "        arg9_1 = empty_strided_cpu((1,), (1,), torch.float32)",
            f"        torch.ops._c10d_functional.{extra}",
        ]
    with pytest.warns(UserWarning, match=expected):
        proved([*lines[: end + 1], *added, *lines[end + 1 :]])


@pytest.mark.usefixtures("no_cxx")
def test_a_product_from_a_template_is_compared_with_the_stamp():
    def step(x, *shards):
        for shard in shards:
            x = (x @ c10d.wait_tensor(c10d.all_gather_into_tensor(shard, 2, "0"))).relu()
        return x

    args = torch.ones(2, 64, 8), torch.ones(1, 8, 8), torch.ones(1, 8, 8)
    others = {"max_autotune": True, "max_autotune_gemm_backends": "CPP"}
    [report] = compiled_reports(step, args, others, max_memory_growth=None)
    assert report and not report.warnings and letters(code_of(report)) == "LLww"
    lines = code_of(report).splitlines()
    product = next(n for n, line in enumerate(lines) if line.startswith("        cpp_fused"))
    wait = calling(lines, "wait_tensor.default")[-1]
    raised = [*lines[:product], lines[wait], *lines[product:wait], *lines[wait + 1 :]]
    with pytest.warns(UserWarning, match="runs wait_tensor_1 where the proved order has bmm$"):
        proved(raised)


def test_code_with_no_stamp_has_a_warning(lines):
    with pytest.warns(UserWarning, match="has no stamp"):
        assert proved([line for line in lines if "# schedproof:" not in line]).warnings


def test_a_statement_that_is_not_known_leaves_the_code_unknown(lines):
    last = calling(lines, "extern_kernels.mm")[-1]
    with pytest.warns(UserWarning, match=f"runs without a proof.*code.py:{last + 1}"):
        assert proved([*lines[:last], "        mystery(buf0)", *lines[last:]]).verdict == "unknown"


@pytest.mark.usefixtures("no_cxx")
def test_an_order_that_inductor_does_not_keep_has_a_warning():
    with (
        mock.patch.object(hook, "impose", lambda nodes, places: nodes),
        pytest.warns(UserWarning, match="runs wait_tensor where the proved order has all_gather"),
    ):
        [report] = compiled_reports()
    assert report and letters(code_of(report)) == "LwMLwM"


@pytest.mark.usefixtures("no_cxx")
def test_inductors_reuse_of_a_buffer_in_flight_never_runs_even_from_the_cache():
    def wait_on_view(x, w):
        moved, y = c10d.all_to_all_single(x @ w, [4, 4], [4, 4], "0").view(4, 16), x @ x @ w @ w
        return y.view(16, 4) @ c10d.wait_tensor(moved), y

    for _ in range(2):
        with pytest.raises(Exception, match=r"(?s)Inductor's code is not proved.*race"):
            compiled_reports(wait_on_view, squares())
    with warnings.catch_warnings(action="ignore"):  # The FX graph may be left without overlap.
        assert all(compiled_reports(wait_on_view, squares(), {"allow_buffer_reuse": False}))


@pytest.mark.usefixtures("no_cxx")
def test_a_race_that_inductors_graph_passes_bring_about_is_not_blamed_on_ours():
    expected = r"(?s)Inductor's code is not proved.*before lowering, it has a race"
    with pytest.raises(Exception, match=expected):
        compiled_reports(gather_then_reduce, squares(), {"reorder_for_locality": True})


def test_code_from_a_refuted_graph_runs_only_if_it_is_proved(lines):
    stage = StampedReport("the overlapped graph", [], undone="it has a race", refuted=True)
    lines = [Stamp([stage], []).comment() if "# schedproof:" in each else each for each in lines]
    with pytest.warns(UserWarning, match="runs without overlap, since it has a race"):
        assert proved(lines)
    last = calling(lines, "extern_kernels.mm")[-1]
    with pytest.raises(NotProvedError, match="before lowering, it has a race"):
        proved([*lines[:last], "        mystery(buf0)", *lines[last:]])


@pytest.mark.usefixtures("no_cxx")
def test_a_wrong_order_from_our_own_pass_never_runs():
    def sink_a_wait(self, module, config):
        wait = module.graph.find_nodes(op="call_function", target=c10d.wait_tensor.default)[0]
        module.graph.output_node().prepend(wait)

    with (
        mock.patch.object(AutoOverlapPass, "run", sink_a_wait),
        pytest.raises(Exception, match="the output of auto_overlap is not proved"),
    ):
        compiled_reports()


@pytest.mark.usefixtures("no_cxx")
def test_a_graph_whose_overlap_is_undecided_keeps_inductors_order_and_warns_on_a_hit_too():
    for _ in range(2):
        with pytest.warns(UserWarning) as caught:
            [report] = compiled_reports(engine="z3", timeout=1e-9)
        assert sum("runs without overlap" in str(each.message) for each in caught) == 1
        assert letters(code_of(report)) == "LwMLwM"
