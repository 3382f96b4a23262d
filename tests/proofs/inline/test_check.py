from unittest import mock

import pytest
from msgspec.structs import replace

from schedproof.core.inline.rendering import render
from schedproof.proofs.inline.check import check_steps
from schedproof.proofs.settings import Settings
from schedproof.specs.inline import steps as s
from tests.support.gloo import on_gloo
from tests.support.inline import compare_all, matches, render_tiny


@pytest.fixture(scope="module")
def rendered():
    families = {"tp": "qwen3", "ep": "qwen3_moe", "cp": "llama"}
    return {
        axis: render_tiny(family, split_vocabulary=False, **{axis: 2})
        for axis, family in families.items()
    }


def check(steps):
    return check_steps(steps, Settings())


def edited(steps, edit):
    regions = tuple(replace(region, steps=tuple(edit(region.steps))) for region in steps.regions)
    return replace(steps, regions=regions)


def swapping(pairs):
    return lambda steps: [pairs.get(step, step) for step in steps]


WRONG = {
    "the bias on every rank": (
        "tp",
        lambda steps: swapping({s.SumOutput(): s.AddBias(), s.AddBias(): s.SumOutput()})(steps),
        "bias once",
    ),
    "norm gradients not summed": (
        "tp",
        lambda steps: [step for step in steps if step != s.SumGradients()],
        "gradient of q_norm.weight",
    ),
    "mask not shifted": ("cp", swapping({s.CausalMask(): s.CausalMask(False)}), "causal mask"),
    "local positions": ("cp", swapping({s.Positions(): s.Positions(False)}), "whole sequence"),
}


@pytest.mark.parametrize("axis", ["tp", "ep", "cp"])
def test_the_generated_steps_are_proved(rendered, axis):
    assert check(rendered[axis].steps).verdict == "proved"


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_variant_is_refuted(rendered, name):
    axis, edit, words = WRONG[name]
    report = check(edited(rendered[axis].steps, edit))
    assert report.verdict == "refuted"
    assert any(words in f.message and f.counterexample["degree"] >= 2 for f in report.findings)


def test_the_wrong_variants_give_wrong_numbers_and_a_harmless_edit_does_not(rendered):
    early = swapping({s.Gather("key"): s.Gather("value"), s.Gather("value"): s.Gather("key")})
    edits = {name: (axis, edit) for name, (axis, edit, _) in WRONG.items()} | {
        "fine": ("cp", early)
    }
    assert check(edited(rendered["cp"].steps, early)).verdict == "proved"
    renderings = {
        name: render(rendered[axis].config, steps=edited(rendered[axis].steps, edit))
        for name, (axis, edit) in edits.items()
    }
    ranks = on_gloo(compare_all, 2, renderings)
    assert [name for name in edits if all(matches(found[name]) for found in ranks)] == ["fine"]


def single_edits(steps):
    """Each deletion, repetition and swap of neighbours, by name."""
    for at, region in enumerate(steps.regions):
        old, kind = region.steps, type(region).__name__.removesuffix("Region")
        kind = "Attention" if getattr(region, "heads", None) else kind
        names = [getattr(step, "tensor", type(step).__name__) for step in old]
        for k, name in enumerate(names):
            edits = {f"no {name}": old[:k] + old[k + 1 :], f"{name} twice": old[: k + 1] + old[k:]}
            if k:
                edits[f"{name} early"] = (*old[: k - 1], old[k], old[k - 1], *old[k + 1 :])
            for edit, new in edits.items():
                regions = (
                    *steps.regions[:at],
                    replace(region, steps=new),
                    *steps.regions[at + 1 :],
                )
                yield f"{kind}: {edit}", replace(steps, regions=regions)


HARMLESS = {
    "tp": {
        "Attention: SumGradients early",
        "Attention: SumGradients twice",
        "Tensor: Compute twice",
    },
    "ep": {
        "Expert: SortByExpert twice",
        "Expert: ExchangeCounts twice",
        "Model: SumGradients twice",
    },
    "cp": {
        "Context: value early",
        "Context: CausalMask early",
        "Context: CausalMask twice",
        "Context: Compute twice",
        "Model: SumGradients early",
        "Model: SumGradients twice",
        "Model: Compute twice",
    },
}


@pytest.mark.parametrize("axis", HARMLESS)
def test_a_single_edit_is_refuted_unless_it_is_harmless(rendered, axis):
    edits = single_edits(rendered[axis].steps)
    # No edit touches the index functions, whose obligations take most of the time.
    with mock.patch("schedproof.proofs.inline.check.index_goals", return_value=[]):
        verdicts = {name: check(steps).verdict for name, steps in edits}
    standing = {name: verdict for name, verdict in verdicts.items() if verdict != "refuted"}
    assert standing == dict.fromkeys(HARMLESS[axis], "proved")


@pytest.mark.nightly
def test_the_harmless_edits_give_the_stock_numbers(rendered):
    renderings = {
        (axis, name): render(rendered[axis].config, steps=steps)
        for axis, names in HARMLESS.items()
        for name, steps in single_edits(rendered[axis].steps)
        if name in names
    }
    for found in on_gloo(compare_all, 2, renderings):
        assert [name for name in renderings if not matches(found[name])] == []


@pytest.mark.parametrize("axis", HARMLESS)
def test_a_step_without_a_meaning_is_unknown(rendered, axis):
    stranger = s.SumOutput() if axis == "cp" else s.Gather("key")
    report = check(edited(rendered[axis].steps, lambda steps: [stranger, *steps]))
    assert report.verdict == "unknown"
    assert f"{type(stranger).__name__} has no meaning" in report.claim("backward").reason


def test_positions_have_no_place_under_expert_parallelism(rendered):
    def placed(steps):
        return [s.Positions(False), *steps] if s.SumGradients() in steps else steps

    (finding,) = check(edited(rendered["ep"].steps, placed)).findings
    assert "Positions refuses" in finding.message


def test_without_the_spare_row_a_starved_rank_hangs(rendered):
    steps = edited(rendered["ep"].steps, lambda steps: [x for x in steps if x != s.PadRow()])
    assert [finding.code for finding in check(steps).findings] == ["deadlock"]


def test_sizes_and_regions_must_fit_the_degrees(rendered):
    tp, cp = rendered["tp"].steps, rendered["cp"].steps
    four = replace(tp, tp=4, regions=tuple(replace(region, degree=4) for region in tp.regions))
    assert "does not divide the 2 KV heads" in check(four).findings[0].message
    assert check(replace(tp, tp=4)).claim("shards").verdict == "refuted"
    assert "cp has no region" in check(replace(cp, regions=cp.regions[:1])).findings[0].message


@pytest.mark.parametrize(
    ("axis", "name", "wrong"),
    [
        ("tp", "shard_stop", lambda size, rank, degree: (rank + 1) * (size // degree) - 1),
        ("tp", "kv_head", lambda head, queries, kv: head % kv),
        ("ep", "expert_rank", lambda expert, experts, degree: expert % degree),
        ("cp", "visible", lambda query, key: key < query),
    ],
)
def test_a_wrong_index_function_is_refuted(rendered, axis, name, wrong):
    with mock.patch.object(s, name, wrong):
        assert check(rendered[axis].steps).verdict == "refuted"


def test_out_of_time_is_unknown(rendered):
    assert check_steps(rendered["tp"].steps, Settings(timeout=1e-9)).verdict == "unknown"
