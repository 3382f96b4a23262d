import numpy as np
import pytest
import torch

from schedproof.core.megakernel import plan_moe
from schedproof.core.megakernel.executor import execute
from schedproof.core.megakernel.executor.task import ALL, Buffer, RunningTask
from schedproof.specs.errors import InputError
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.report import Finding
from tests.support.executor import SMALL_MOE, differing, even_moe_case

INPUTS, EXPECTED = even_moe_case(SMALL_MOE)
ROUTING = INPUTS["routing"]


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"w1": None}, r"needs the input 'w1', a tensor of shape \[4, 6, 8\]"),
        ({"w2": INPUTS["w2"][:3]}, r"w2 has the shape \[3, 4, 6\], not \[4, 4, 6\]"),
        ({"tokens": INPUTS["tokens"].float()}, "tokens is torch.float32, but other inputs are"),
        ({"w1": INPUTS["w1"].long()}, "w1 must hold floats"),
        ({"w1": INPUTS["w1"].to(torch.float8_e4m3fn)}, "floats of 16 bits or more"),
        ({"w1": INPUTS["w1"].to("meta")}, "w1 must be a dense tensor that holds data"),
        ({"w1": INPUTS["w1"].to_sparse()}, "w1 must be a dense tensor"),
        ({"routing": ROUTING.float()}, "routing must hold integers"),
        ({"routing": ROUTING + 1}, "an expert that is not from 0 to 3"),
        ({"routing": ROUTING - 1}, "an expert that is not from 0 to 3"),
        ({"routing": ROUTING * 0}, "a token to one expert twice"),
        ({"routing": ROUTING.repeat(1, 2, 1)}, "a rank has 8 tokens, but was planned for 4"),
    ],
)
def test_bad_inputs_are_refused(changes, text):
    with pytest.raises(InputError, match=text):
        execute(plan_moe(SMALL_MOE), INPUTS | changes)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"configs": None}, "expected a RuntimeConfigC, not NoneType"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"reuse_buffers": "no"}, "reuse_buffers must be True or False"),
    ],
)
def test_bad_options_are_refused(changes, text):
    with pytest.raises(InputError, match=text):
        execute(**{"configs": plan_moe(SMALL_MOE), "inputs": INPUTS} | changes)


def test_configs_that_are_not_understood_are_refused():
    odd, stray = plan_moe(SMALL_MOE), plan_moe(SMALL_MOE)
    odd[1].tasks["inputs"]["slot"][0, 1] = 30
    stray[0].vector_task_indices[0] = 99
    for configs, text in ((odd, "slot = 30"), (stray, "rank0/task99"), (stray[0], "one rank of 2")):
        with pytest.raises(InputError, match=f"cannot run these configs: .*{text}"):
            execute(configs, INPUTS)


@pytest.mark.parametrize(
    ("first", "text"),
    [
        ("rank0/up_proj/expert0/part0", "does not replay: rank0/terminate cannot run before"),
        ("other", "names 'other', which is not a task here"),
    ],
)
def test_a_witness_that_these_configs_do_not_allow_is_refused(first, text):
    witness = Finding(code="race", claim="race-free", tasks=[first, "rank0/terminate"], message="")
    with pytest.raises(InputError, match=text):
        execute(plan_moe(SMALL_MOE), INPUTS, witness=witness)


def test_inputs_are_left_alone_and_their_dtype_is_kept():
    inputs = {k: v.float() if v.is_floating_point() else v for k, v in INPUTS.items()}
    before = {name: tensor.clone() for name, tensor in inputs.items()}
    output = execute(plan_moe(SMALL_MOE), inputs)["output"]
    torch.testing.assert_close(output, EXPECTED["output"].float(), atol=1e-4, rtol=1e-4)
    assert not differing(inputs, before)


def test_a_task_reads_at_its_start_and_writes_at_its_end():
    configs = plan_moe(SMALL_MOE)
    task = RunningTask(lower(configs).plan, 0, configs[0].tasks[0], rank=0, core=0)
    source = Buffer("rank0/tokens", torch.ones(2), np.arange(2))
    target = Buffer("rank0/received", torch.zeros(2), np.arange(2))
    task.write(target, ALL, task.read(source))
    source.data.fill_(5)
    assert target.data.tolist() == [0, 0]
    task.finish()
    assert target.data.tolist() == [1, 1]
