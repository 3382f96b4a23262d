"""What the hook makes of each outcome, with stand-ins for Inductor's graphs and for our pass."""

import warnings
from unittest import mock

import pytest
import torch.distributed as dist
from torch._inductor.virtualized import V

from examples.models import init_group
from schedproof import NotProvedError
from schedproof.inductor import hook
from schedproof.inductor.stamp import Stamp, StampedReport
from schedproof.specs.report import Claim, Finding, Report, Verdict
from tests.support.wrappers import text_of

pytestmark = pytest.mark.usefixtures("no_copies")
#: Rank 0's.
GATHER = "wait(c10d.all_gather_into_tensor_out(reinterpret_tensor(x, (32,), (1,)), 2, '0', out=x))"


def loaded(calls, save=None):
    stamp = Stamp([StampedReport("the graph", [], undone="it is so")], [])
    compiled = mock.Mock(source_code=text_of(GATHER, top=stamp.comment()))
    compiled.write_to_disk.return_value = "w.py"
    options = {"engine": "graph", "on_report": calls.on_report}
    with mock.patch.multiple(hook, saver_for=calls.saver_for, save_calls=calls.save_calls):
        ours = hook.OverlapHook(options, earlier=None, save=save, check_passes=False)
        calls.reset_mock()
        ours.around_loading(compiled, calls.run)
    return [name for name, _, _ in calls.mock_calls]


@pytest.mark.filterwarnings("ignore:a graph runs without overlap")
def test_code_is_loaded_and_saved_only_once_it_is_proved_for_this_rank(tmp_path):
    init_group(0, 2)
    assert loaded(mock.Mock(), tmp_path) == ["saver_for", "on_report", "run", "save_calls"]
    init_group(1, 2)
    with pytest.raises(NotProvedError, match="wrong-rank"):
        loaded(calls := mock.Mock(), tmp_path)
    assert calls.mock_calls == [mock.call.saver_for(tmp_path)]
    dist.destroy_process_group()
    assert loaded(mock.Mock()) == ["on_report", "run"]


def report_of(verdict):
    race = Finding(code="race", claim="race-free", tasks=[], message="a race")
    claim = Claim(claim="race-free", verdict=Verdict(verdict), reason="why")
    return Report(claims=[claim], findings=[race] * (verdict == "refuted"))


def reordered(overlap, *, gain=None, body=None):
    ours = hook.OverlapHook({"transport": "nccl"}, earlier=None, save=None, check_passes=False)
    ours._overlapper.overlap, ours._overlapper.gain = overlap, gain
    graph = mock.Mock()
    graph.name = body
    with V.set_graph_handler(graph):
        return ours._reordered(mock.Mock())


@pytest.mark.parametrize(
    ("verdict", "gain", "kept"),
    [("proved", None, True), ("unknown", "some", True), ("unknown", None, False)],
)
def test_a_stage_keeps_its_claims_unless_its_pass_was_undone(verdict, gain, kept):
    def overlap(_):
        warnings.warn("the stamp says this instead", stacklevel=1)
        warnings.warn("this is not ours", FutureWarning, stacklevel=1)
        return report_of(verdict)

    with pytest.warns(FutureWarning) as caught:
        stage = reordered(overlap, gain=gain, body="true_graph")
    assert (stage.name, len(caught)) == ("the overlapped body true_graph", 1)
    assert (bool(stage.claims), bool(stage.undone)) == (kept, not kept)


def test_a_refuted_order_raises_unless_the_given_graph_is_refuted_on_this_transport():
    overlap = mock.Mock(side_effect=NotProvedError(report_of("refuted"), "ours"))
    with mock.patch.object(hook, "check_graphs", return_value=report_of("refuted")) as check:
        stage = reordered(overlap)
        assert (stage.name, stage.refuted) == ("the overlapped graph", True)
        assert check.call_args.kwargs == {"transport": "nccl"}
        check.return_value = report_of("unknown")
        with pytest.raises(NotProvedError, match="ours"):
            reordered(overlap)
