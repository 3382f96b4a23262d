from unittest import mock

import pytest
from msgspec.structs import replace

from schedproof.proofs.inline.check import check_steps
from schedproof.proofs.settings import Settings
from schedproof.specs.inline import steps as s

RIGHT = {
    "outputs": (s.SumInputGradient(), s.Compute(), s.GatherOutput()),
    "inputs": (s.SplitInput(), s.Compute(), s.SumOutput(), s.AddBias()),
    "rows": (s.LocalIds(), s.LocalPadding(), s.Compute(), s.MaskOutput(), s.SumOutput()),
    "features": (s.Compute(), s.GatherOutput()),
}
PACKED = s.TensorRegion(
    "MLP",
    ("mlp",),
    2,
    (s.Linear("gate_up", 8, 12, False, blocks=(6, 6)),),
    s.Linear("down", 6, 8, False),
    (),
    None,
    (s.SumInputGradient(), s.Compute(), s.SumOutput()),
)


def layer(split, steps=None, *, path="layer", size=8):
    steps = RIGHT[split] if steps is None else steps
    return s.LayerRegion("Layer", (path,), 2, split, size, True, steps)


def check(*regions):
    return check_steps(s.Steps(2, 1, 1, regions), Settings())


def without(split, step):
    return layer(split, tuple(each for each in RIGHT[split] if each != step))


@pytest.fixture
def steps_only():
    """No edit of the steps touches the shards' obligations, which take most of the time."""
    with mock.patch("schedproof.proofs.inline.check.index_goals", return_value=[]):
        yield


def test_the_right_steps_are_proved():
    assert check(PACKED, *map(layer, RIGHT)).verdict == "proved"


@pytest.mark.parametrize(
    ("split", "step", "claim", "words"),
    [
        ("outputs", s.SumInputGradient(), "backward", "input's gradient"),
        ("outputs", s.GatherOutput(), "forward", "each feature once"),
        ("features", s.GatherOutput(), "forward", "each feature once"),
        ("inputs", s.SplitInput(), "forward", "as wide as"),
        ("inputs", s.SumOutput(), "forward", "each rank's part once"),
        ("inputs", s.AddBias(), "forward", "bias once"),
        ("rows", s.LocalIds(), "forward", "finds its own row"),
        ("rows", s.LocalPadding(), "backward", "padding row"),
        ("rows", s.MaskOutput(), "forward", "no other row"),
        ("rows", s.SumOutput(), "forward", "the token's row once"),
    ],
)
def test_a_missing_step_is_refuted(steps_only, split, step, claim, words):
    findings = check(without(split, step)).findings
    assert any(f.claim == claim and words in f.message for f in findings)


def test_a_repeated_or_early_step_is_refuted_unless_it_is_harmless(steps_only):
    standing = {}
    for split, old in RIGHT.items():
        for k, step in enumerate(old):
            edits = {"twice": old[: k + 1] + old[k:]}
            if k:
                edits["early"] = (*old[: k - 1], step, old[k - 1], *old[k + 1 :])
            for edit, new in edits.items():
                if (verdict := check(layer(split, new)).verdict) != "refuted":
                    standing[f"{split}: {type(step).__name__} {edit}"] = verdict
    harmless = [f"{split}: Compute twice" for split in RIGHT]
    harmless += [f"rows: {name} twice" for name in ("LocalIds", "LocalPadding", "MaskOutput")]
    assert standing == dict.fromkeys([*harmless, "rows: LocalPadding early"], "proved")


def test_a_step_of_another_split_is_unknown(steps_only):
    assert check(layer("features", (*RIGHT["features"], s.SumOutput()))).verdict == "unknown"


@pytest.mark.parametrize(
    ("name", "wrong", "words"),
    [
        ("local_row", lambda row, rows, rank, degree: row - row, "outside"),
        ("foreign_row", lambda row, rows, rank, degree: row < rank * (rows // degree), "own row"),
        ("block_in_whole", lambda before, size, rank, degree: before, "packed block"),
        ("block_in_shard", lambda before, degree: before, "packed block"),
    ],
)
def test_a_wrong_index_function_is_refuted(name, wrong, words):
    with mock.patch.object(s, name, wrong):
        assert any(words in f.message for f in check(PACKED, layer("rows")).findings)


@pytest.mark.parametrize(
    ("regions", "words"),
    [
        ([layer("rows", size=7)], "does not divide the 7 rows"),
        ([PACKED, layer("outputs", path="mlp.router")], "inside another split module"),
        ([replace(PACKED, row=s.Linear("down", 12, 8, False))], "is not made of blocks"),
    ],
)
def test_regions_outside_the_obligations_are_refuted(steps_only, regions, words):
    (finding,) = check(*regions).findings
    assert finding.claim == "shards"
    assert words in finding.message
