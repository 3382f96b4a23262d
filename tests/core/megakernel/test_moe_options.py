"""The MoE layer's options: planned as upstream plans them, read from the image, and proved."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel import MhcLayer, MoeLayer, plan_mhc, plan_moe
from schedproof.specs.megakernel.config import TaskType
from schedproof.specs.megakernel.image import decode_image, encode_image
from schedproof.specs.megakernel.moe_options import MoeOptions
from schedproof.specs.megakernel.moe_recognition import sizes_of
from tests.support.cli import run
from tests.support.megakernel import tiny
from tests.support.shared import DATA

UPSTREAM = DATA / "upstream"
OFFLINE = {"tp": 1, "ep": 2, "seq_size": 256, "experts": 4, "top_k": 2, "cube_cores": 20}
ONLINE = OFFLINE | {"seq_size": 512, "poll_interval": 5}
ONE_CORE = {"tp": 1, "ep": 1, "seq_size": 512, "experts": 1, "top_k": 1, "cube_cores": 1}
DENSE = {
    "moe_fwd_offline_push": OFFLINE,
    "moe_bwd_offline_push": OFFLINE,
    "moe_fwd_offline_pull": OFFLINE | {"mode": "pull"},
    "moe_bwd_offline_pull": OFFLINE | {"mode": "pull"},
    "moe_fwd_online": ONLINE,
    "moe_bwd_online": ONLINE,
    "moe_bwd_clamp": ONLINE | {"swiglu_limit": 7.0},
    "moe_fwd_clamp_after": ONLINE | {"swiglu_limit": 7.0, "clamp_after_silu": True},
    "moe_fwd_eoi": ONLINE | {"weight_layout": "EOI"},
    "moe_bwd_eoi": ONLINE | {"weight_layout": "EOI"},
    "moe_bwd_fp32_dw": ONLINE | {"fp32_weight_grad": True},
    "moe_fwd_ragged_tiles": ONLINE | {"dispatch_tile": 384, "combine_tile": 1024},
}
EVERY_OPTION = {
    "swiglu_limit": 0.5,
    "clamp_after_silu": True,
    "weight_layout": "EOI",
    "fp32_weight_grad": True,
    "element_size": 4,
}


def stored(folder):
    return [gzip.decompress(path.read_bytes()) for path in sorted(folder.glob("*.bin.gz"))]


def flags(options):
    spelled = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in spelled.items()]


@pytest.mark.parametrize("name", DENSE)
def test_a_dense_reference_layer_is_planned_byte_for_byte_and_proved(name):
    layer = MoeLayer(**DENSE[name], backward="bwd" in name)
    assert [*map(encode_image, plan_moe(layer))] == stored(UPSTREAM / name)
    assert verify(UPSTREAM / name, engine="graph").verdict == "proved"


def test_the_reference_mhc_layer_is_planned_byte_for_byte_and_proved():
    configs = plan_mhc(MhcLayer(tokens=4096, cube_cores=20, tile=32))
    assert [*map(encode_image, configs)] == stored(UPSTREAM / "mhc_fwd")
    assert verify(UPSTREAM / "mhc_fwd", engine="graph").verdict == "proved"


def test_the_command_plans_what_python_plans(tmp_path):
    options = ONLINE | EVERY_OPTION | {"backward": True, "dispatch_tile": 384, "cube_cores": 2}
    assert run("plan", "moe", *flags(options), "--images", tmp_path).returncode == 0
    written = [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    assert written == [*map(encode_image, plan_moe(MoeLayer(**options)))]


def test_a_sweep_varies_the_options_and_names_each_point_by_its_flags():
    axes = "--swiglu-limit none,0.5 --element-size 4 --poll-interval 0 --weight-layout EOI"
    small = flags(OFFLINE | {"cube_cores": 2})
    done = run("sweep", "moe", *small, *axes.split(), "--jobs", 1, "--format", "json")
    plain, clamped = json.loads(done.stdout)["results"]
    assert (plain["verdict"], clamped["verdict"]) == ("proved", "proved")
    assert plain["source"].endswith("--cube-cores 2 --weight-layout EOI --element-size 4")
    assert clamped["source"].endswith("--swiglu-limit 0.5 --weight-layout EOI --element-size 4")


@pytest.mark.parametrize("given", ["--swiglu-limit=0", "--swiglu-limit=x", "--element-size=3"])
def test_a_sweep_refuses_a_value_that_no_layer_can_have(given):
    done = run("sweep", "moe", given)
    assert (done.returncode, f"{given.split('=')[0]} takes" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"swiglu_limit": 7.0},
        {"weight_layout": "EOI"},
        {"fp32_weight_grad": True},
        EVERY_OPTION,
    ],
)
@pytest.mark.parametrize("backward", [False, True])
def test_options_are_read_from_the_image_alone(options, backward):
    image = encode_image(plan_moe(tiny(**options, backward=backward))[0])
    expected = MoeOptions(**options)
    if not backward:
        expected = replace(expected, fp32_weight_grad=False)
    assert sizes_of(decode_image(image)).options == expected


@pytest.mark.parametrize("backward", [False, True])
def test_four_byte_elements_widen_rows_and_weights_but_no_table(backward):
    narrow, wide = (plan_moe(tiny(backward=backward, element_size=n))[0].tasks for n in (2, 4))
    for side in ("inputs", "outputs"):
        sizes = narrow[side]["size"]
        sizes[sizes == 2] = 4
    assert narrow.tobytes() == wide.tobytes()
    report = verify(plan_moe(tiny(element_size=4)), engine="graph")
    assert any("the FP32 one" in line for line in report.assumptions)


@pytest.mark.parametrize(
    ("limit", "bits"), [(0, 1), (-7, 0), (np.nan, 0), (np.inf, 0), (7, 4), (7, 5)]
)
def test_a_clamp_that_upstream_does_not_make_is_unknown(limit, bits):
    configs = plan_moe(tiny())
    for config in configs:
        swiglu = config.tasks["task_type"] == TaskType.SWIGLU
        config.tasks["extra_0"][swiglu] = np.float32(limit).view(np.uint32)
        config.tasks["extra_1"][swiglu] = bits
    assert verify(configs, engine="graph").verdict == "unknown"


@pytest.mark.parametrize("options", [{"swiglu_limit": 7}, {"weight_layout": "EOI"}])
def test_ranks_with_different_options_are_refuted(options):
    configs = [plan_moe(tiny())[0], plan_moe(tiny(**options))[1]]
    assert [finding.code for finding in verify(configs).findings] == ["mismatched-ranks"]


def test_eoi_weight_gradients_still_race_with_a_reused_buffer():
    layer = tiny(backward=True, weight_layout="EOI")
    reports = (
        verify(plan_moe(layer, reorder=reorder), reuse_buffers=True, engine="graph")
        for reorder in (True, False)
    )
    assert [report.verdict for report in reports] == ["proved", "refuted"]


def test_upstreams_one_core_layer_is_refuted_as_a_deadlock():
    report = verify(UPSTREAM / "moe_fwd_one_core_hang", engine="graph")
    assert report.claim("deadlock-free").verdict == "refuted"
    assert [finding.code for finding in report.findings] == ["deadlock"]


def test_the_one_core_layer_is_refused_unless_every_tile_is_asked_for():
    with pytest.raises(InputError, match=r"the one-core layer .* deadlocks: .* for 4 signals"):
        plan_moe(MoeLayer(**ONE_CORE))
    assert verify(plan_moe(MoeLayer(**ONE_CORE), reorder=False), engine="graph").verdict == "proved"
    others = {"swiglu_tile": 512}, {"cube_cores": 2}, {"experts": 2}, {"ep": 2, "experts": 2}
    for change in ({"lowering": "dense"}, *others):
        assert verify(plan_moe(MoeLayer(**ONE_CORE | change)), engine="graph").verdict == "proved"
