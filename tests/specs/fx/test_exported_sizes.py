"""The claim on memory, from `.pt2` files. The live graph's fake tensors are the judge."""

import pytest
import torch

from schedproof import snapshot, verify
from schedproof.specs.fx.exported_sizes import ExportedSizes
from schedproof.specs.fx.memory import Storage
from schedproof.specs.fx.records import SCALAR, NodeRecord, TensorMeta
from tests.support.fx import c10d, node


def exported(step, *inputs, **options):
    module = type("Step", (torch.nn.Module,), {"forward": lambda self, x: step(x)})()
    return torch.export.export(module, inputs, **options)


def saved(program, path):
    torch.export.save(program, path)
    return path


def memory(subject, against):
    return verify(subject, against, "graph", max_memory_growth=0)


STEPS = {
    "new tensors": lambda x: (x + 1).sum() * x,
    "views": lambda x: (-x).t()[1:].split(2)[0],
    "views by composite operators": lambda x: (-x).T.mT.broadcast_to(2, 4, 8).tensor_split(2)[1],
    "a composite result too large to be a view": lambda x: torch.kron(x, x),
    "a composite result of another type": lambda x: torch.isfinite(x),
    "a result that has no element": lambda x: -x[:0],
    "several results": lambda x: torch.max(-x, 0).values,
    "a reshape that is a view": lambda x: (-x).reshape(-1),
    "a reshape that copies": lambda x: (-x).t().reshape(-1),
    "a contiguous tensor": lambda x: (-x)[2:].contiguous(),
    "a tensor that is made contiguous": lambda x: (-x).t().contiguous(),
    "a cast": lambda x: (-x).to(torch.int32),
    "a cast to the same type": lambda x: (-x).to(torch.float32),
    "a cast that is told to copy": lambda x: (-x).to(torch.float32, copy=True),
    "dropout": lambda x: torch.dropout(-x, 0.5, True),
    "a write in place": lambda x: (-x).add_(1).reshape(-1),
    "a transfer": lambda x: c10d.wait_tensor(c10d.all_gather_into_tensor(-x, 2, "0")).reshape(-1),
}


@pytest.mark.parametrize("case", STEPS)
def test_an_archive_has_the_peak_of_its_live_graph(case, tmp_path):
    program = exported(STEPS[case], torch.ones(4, 8))
    live = memory(program.graph_module, snapshot(program.graph_module)).claim("memory")
    path = saved(program, tmp_path / "step.pt2")
    assert (live.verdict, memory(path, path).claim("memory")) == ("proved", live)


def test_dropout_that_does_not_train_returns_its_argument_as_it_does_on_real_tensors(tmp_path):
    x = torch.ones(4, 8)
    path = saved(exported(lambda x: torch.dropout(x, 0.5, False), x), tmp_path / "step.pt2")
    assert torch.dropout(x, 0.5, False) is x
    assert memory(path, path).claim("memory").covered.startswith("a peak of 128 live bytes")


def test_growth_in_an_archive_is_refuted(tmp_path):
    program = exported(lambda x: (-x).sum() + x.abs().sum(), torch.ones(64))
    before = saved(program, tmp_path / "before.pt2")
    node(program.graph_module, "neg").append(node(program.graph_module, "abs_1"))
    after = saved(program, tmp_path / "after.pt2")
    [finding] = memory(after, before).findings
    assert (finding.code, finding.message[:27]) == ("memory-growth", "772 bytes are live at sum_1")
    assert verify(after, before, "graph", max_memory_growth=0.5).verdict == "proved"


def test_a_symbolic_size_takes_its_hint_and_one_with_none_is_unknown(tmp_path):
    dynamic = ({0: torch.export.Dim.DYNAMIC},)
    path = saved(exported(torch.neg, torch.ones(6), dynamic_shapes=dynamic), tmp_path / "a.pt2")
    report = memory(path, path)
    assert report.claim("memory").covered.startswith("a peak of 48 live bytes")
    assert any("their hints" in line and "= 6" in line for line in report.assumptions)
    path = saved(exported(torch.nonzero, torch.ones(6)), tmp_path / "b.pt2")
    assert "no size is known for nonzero" in memory(path, path).claim("memory").reason


def test_a_result_that_may_be_a_view_or_new_memory_makes_the_claim_unknown(tmp_path):
    for step in (torch.atleast_3d, lambda x: torch.einsum("ij->ji", x), torch.real):
        x = torch.ones(2, 3, dtype=torch.complex64)
        path = saved(exported(step, x), tmp_path / "a.pt2")
        assert "run_decompositions" in memory(path, path).claim("memory").reason


def test_a_view_by_a_composite_operator_hides_no_growth(tmp_path):
    program = exported(lambda x: x.repeat(1, 99).T.sum() + x.repeat(99).sum(), torch.ones(8))
    before = saved(program, tmp_path / "before.pt2")
    node(program.graph_module, "sum_2").append(node(program.graph_module, "sum_1"))
    [finding] = memory(saved(program, tmp_path / "after.pt2"), before).findings
    assert finding.code == "memory-growth"


def test_a_program_with_no_symbolic_size_takes_no_hint(tmp_path):
    path = saved(exported(torch.neg, torch.ones(6)), tmp_path / "a.pt2")
    assumed = memory(path, path).assumptions
    assert any(line.startswith("a storage ends with") for line in assumed)
    assert not any("hint" in line for line in assumed)


def test_results_in_nested_lists_are_sized_only_if_each_is():
    tensor = TensorMeta("int8", 1, (3,), (1,), 0, "t")
    hinted = {"known": ((tensor, SCALAR), tensor), "unknown": ((tensor, None), tensor)}
    sizes = ExportedSizes(
        [NodeRecord(name, "placeholder", name) for name in hinted], hinted, {}, {}
    )
    assert (sizes.of("known"), sizes.of("unknown")) == (([Storage("t", 3, 3)],) * 2, None)


def test_a_result_may_be_a_view_of_any_one_of_its_arguments():
    def tensor(name, size):
        return TensorMeta("int8", 1, (size,), (1,), 0, name)

    call = NodeRecord("r", "call_function", "torch.ops.aten.einsum.default", inputs=("a", "b"))
    hinted = {"a": tensor("a", 1), "b": tensor("b", 4), "r": tensor("r", 4)}
    assert ExportedSizes([call], hinted, {}, {}).of("r") is None
    for other in ((SCALAR, hinted["b"]), tensor("b", None)):
        assert ExportedSizes([call], hinted | {"b": other}, {}, {}).of("r") is None
    assert ExportedSizes([call], hinted | {"b": hinted["a"]}, {}, {}).of("r") == [
        Storage("r", 4, 4)
    ]


def test_archives_keep_no_record_of_their_groups(tmp_path):
    step = STEPS["a transfer"]
    ranks = [saved(exported(step, torch.ones(4)), tmp_path / f"{rank}.pt2") for rank in range(2)]
    report = verify(ranks, list(map(str, ranks)), "graph")
    assert (report.verdict, "members are the ranks that name it" in str(report)) == ("proved", True)
