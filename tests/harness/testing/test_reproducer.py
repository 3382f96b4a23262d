"""The program that reproduces a failure runs in a process that has imported nothing."""

import subprocess
import sys
from functools import partial
from types import ModuleType

import pytest
import torch
import torch.distributed._functional_collectives
import torch.fx.passes.graph_manipulation
from torch._higher_order_ops.wrap import wrap

from schedproof.specs.fx.live import read_graph
from schedproof.testing.reproducer.graphs import graph_lines
from schedproof.testing.reproducer.program import ReproducerScript, Unwritable
from tests.support.fx import aten, graph, node
from tests.support.limits import PATIENCE

OPS, C10D, NN = torch.ops, torch.ops._c10d_functional, torch._C._nn


@torch.library.custom_op("reproducer_test::double", mutates_args=[])
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


def test_modules_and_operators_are_found_however_they_are_reached():
    def names(space):
        functions = [C10D.wait_tensor, OPS.aten.neg, NN.gelu, space.abs, wrap]
        functions += [torch.fx.passes.graph_manipulation.get_size_of_node]
        return [each.__name__ for each in [*functions, torch.ops.reproducer_test.double]]

    program = ReproducerScript()
    text = program.text([f"print({program.value(partial(names, aten))}())"])
    done = subprocess.run(
        [sys.executable, "-c", text], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.stdout == f"{names(aten)}\n", text + done.stderr


def test_what_no_program_can_import_or_name_is_refused():
    made = ModuleType("made.at.run.time")

    def uses():
        return made

    def build():
        pass

    with pytest.raises(Unwritable, match=r"the module made\.at\.run\.time cannot be imported"):
        ReproducerScript().value(uses)
    with pytest.raises(Unwritable, match="two things are named build"):
        ReproducerScript().value(build)


def built_again(module):
    program, scope = ReproducerScript(), {}
    lines = graph_lines(program, module)
    exec(program.text(["def build():", *(f"    {line}" for line in lines)]), scope)
    return scope["build"]()


def test_a_graph_whose_traced_storage_was_freed_is_built_again():
    module = graph(v=(aten.select.int, "%x", 0, 1))
    node(module, "x").meta["val"].untyped_storage().resize_(0)
    again = built_again(module)
    x, v = (node(again, name).meta["val"] for name in "xv")
    assert (v.untyped_storage() is x.untyped_storage(), v.storage_offset()) == (True, 4)


def test_a_body_is_built_again_with_its_names_and_values():
    body = graph(late=(aten.neg.default, "%x"), early=(aten.abs.default, "%z"), returns="late")
    module = graph(attributes={"f": body}, a=(wrap, "%f", "%x", "%z"))
    assert read_graph(built_again(module)) == read_graph(module)
