"""Drawn programs on real gloo ranks: whatever is proved finishes, and computes what it did."""

import pytest
from hypothesis import settings

from schedproof.specs.fx import node_effects, waits
from tests.support.graph_search.catalogue import MODES
from tests.support.graph_search.search import first_fault, search
from tests.support.graph_search.tracing import WAYS
from tests.support.graph_search.trial import Judge

# Torch warns of much that the programs do on purpose.
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_copies")]

#: Each must occur in a program that was proved, reordered and run.
COVERED = [
    *("2 ranks", "3 ranks", "4 ranks", "default group", "other group"),
    *("send", "batch", "collective", "coalesced collective", "collective in place"),
    *("repeated wait", "wait on an alias", "shared buffer", "shared inputs", "strided inputs"),
    *("write", "view", "random draw", "attribute", "gradients", "proved rank by rank"),
    *("wait on a sent tensor", "strided buffer", "differentiable collective"),
    *("result in flight", "requires_grad_", "attention", *MODES, *WAYS),
]


def searched(count, record_property):
    with Judge() as judge:
        for name, way in WAYS.items():
            search(judge, name, max(3, count * way.share // 100))
    counts = judge.counts
    shown = ("programs", "reorders", "proved moves", "refuted moves", "unknown moves")
    record_property("graphs on gloo", ", ".join(f"{counts[name]} {name}" for name in shown))
    programs = counts["programs"]
    assert counts["unusable"] < programs * 0.1
    assert counts["reordered at random"] > programs * 0.4
    assert counts["reordered by the pass"] > programs * 0.3
    assert counts["refuted moves"] > programs * 0.2
    return counts


@pytest.fixture
def seeded():
    """Even in the nightly, since a few programs may miss a rare step by chance."""
    before = settings.get_current_profile_name()
    settings.load_profile("schedproof-ci")
    yield
    settings.load_profile(before)


def test_whatever_is_proved_of_a_sample_runs_alike(record_property, seeded):
    counts = searched(90, record_property)
    assert counts["programs"] >= 80
    assert [name for name in COVERED if not counts[name]] == []


@pytest.mark.nightly
def test_whatever_is_proved_of_5000_programs_runs_alike(record_property):
    counts = searched(5500, record_property)
    assert counts["programs"] >= 5000
    assert [name for name in COVERED if counts[name] < 10] == []


def forget_sent_storages(patch):
    """As if a wait on a sent tensor's storage did not wait for the send."""
    patch.setattr(waits, "_sent_list", lambda node, value: waits.WorkList("nothing", ()))


def forget_the_end_of_inference_mode(patch):
    """As if only a call with no inputs could switch a mode."""
    patch.delitem(node_effects.SWITCHES, "torch.autograd.grad_mode._exit_inference_mode")
    patch.setattr(node_effects, "may_switch", lambda node: not node.inputs)
    patch.setattr(node_effects, "may_end_a_mode", lambda *_: False)


def sends(program):
    return "send" in program.seen


def trains_and_infers(program):
    return "autograd" in program.features and "inference" in program.seen


@pytest.mark.parametrize(
    ("take_out", "fault", "needs"),
    [
        pytest.param(forget_sent_storages, "reorder hangs", sends, marks=pytest.mark.nightly),
        (forget_the_end_of_inference_mode, "lost gradient", trains_and_infers),
    ],
)
def test_the_search_finds_a_fault_whose_fix_is_taken_out(take_out, fault, needs):
    way = "by hand with meta"
    with pytest.MonkeyPatch.context() as patch, Judge(still=3) as judge:
        take_out(patch)
        program = first_fault(judge, way, fault, needs)
    with Judge() as judge:
        judge.try_program(way, program)
