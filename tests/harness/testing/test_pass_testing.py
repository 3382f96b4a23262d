import itertools
import operator
import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist
from hypothesis import strategies as st
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.pass_base import PassResult

from examples import find_swapped_draws
from schedproof import InputError, NotProvedError, PipelineSchedule, Plan, Task
from schedproof.core.megakernel import revise_task_queue
from schedproof.core.overlap import GraphPass
from schedproof.strategies import fx_graphs, moe_topologies, plans
from schedproof.strategies.pipelines import pipeline_schedules
from schedproof.testing.pass_testing import PassError, check_pass

check = partial(check_pass, engine="graph", max_examples=30)
TASKS = [Task("a", writes=["x"]), Task("b", reads=["x"])]
SERIAL = Plan.from_tasks(TASKS, {"0": ["a", "b"]})


def reverse_queues(plan):
    return plan.with_queues({name: queue[::-1] for name, queue in plan.queues.items()})


def reverse_vector_queues(configs):
    for config in configs:
        config.vector_task_indices = config.vector_task_indices[::-1].copy()


def reverse_first_rank(schedule):
    schedule.rows[0].reverse()


class SinkWaits(GraphPass):
    name = "sink-waits"

    def run(self, graph_module, pass_config):
        for node in list(graph_module.graph.nodes):
            if "wait" in node.name:
                graph_module.graph.output_node().prepend(node)
        return graph_module


def failure(some_pass, strategy, **options):
    with pytest.raises(AssertionError) as raised:
        check(some_pass, strategy, **options)
    assert raised.value.program in str(raised.value)
    return raised.value


def reproduced(error):
    """Runs the program, which must fail with the same report."""
    with pytest.raises(NotProvedError) as raised:
        exec(error.program, {"__name__": "program"})
    assert str(raised.value.report) == str(error.report)
    assert str(error.report) in str(error)
    return error


@pytest.mark.parametrize(
    ("some_pass", "strategy"),
    [
        (reverse_queues, plans()),
        (reverse_vector_queues, moe_topologies()),
        (reverse_first_rank, pipeline_schedules()),
        (SinkWaits, fx_graphs(min_steps=3)),
    ],
    ids=["plan", "moe", "pipeline", "graph"],
)
def test_the_program_fails_as_the_pass_did(some_pass, strategy):
    error = reproduced(failure(some_pass, strategy))
    assert error.report.verdict == "refuted"
    assert len(error.program.splitlines()) < 45
    assert "pickle" not in error.program


def test_a_scripts_program_runs_alone_in_another_folder(tmp_path):
    script = """
from schedproof.testing.pass_testing import PassError, check_pass
from schedproof.strategies import plans
STEP = -1
def turn(queue): return queue[::STEP]
try:
    check_pass(lambda p: p.with_queues({n: turn(q) for n, q in p.queues.items()}), plans(),
               engine="graph")
except AssertionError as error:
    open("elsewhere/program.py", "w").write(error.program)
    print(error.report)
"""
    (tmp_path / "script.py").write_text(script)
    (tmp_path / "elsewhere").mkdir()
    python = partial(subprocess.run, capture_output=True, text=True)
    report = python([sys.executable, "script.py"], cwd=tmp_path).stdout
    assert report.startswith("refuted")
    assert report in python([sys.executable, "program.py"], cwd=tmp_path / "elsewhere").stderr


def test_names_stay_text():
    odd = "'\"\n); raise SystemExit #\\\x1b"
    tasks = [Task(odd, op=odd, writes=[odd], cost=0), Task("b", reads=[(odd, 0, 4)], where=odd)]
    plan = Plan.from_tasks(tasks, {odd: [odd, "b"]})
    program = reproduced(failure(reverse_queues, st.just(plan))).program
    assert "\x1b" not in program
    assert built(program) == plan


def built(program):
    names = {"__name__": "program"}
    exec(program.removesuffix("reproduce()\n"), names)
    return names["build"]()


def test_every_graph_is_built_again_with_its_layouts():
    def described(module):
        storages, layouts = {}, []
        for node in module.graph.nodes:
            value = node.meta.get("val", [])
            for part in value if isinstance(value, list) else [value]:
                storage = storages.setdefault(part.untyped_storage(), len(storages))
                layouts.append((part.shape, part.stride(), part.storage_offset(), storage))
        return str(module.graph), layouts

    graphs = []
    check(lambda graph: graphs.append(graph), fx_graphs(min_steps=8), max_examples=20)
    for graph in graphs:
        program = failure(operator.neg, st.just(graph)).program
        assert described(built(program)) == described(graph)


def test_closures_and_partials_are_written_out():
    step = -1

    def turn(plan, *, queue):
        return plan.with_queues({queue: plan.queues[queue][::step]})

    reproduced(failure(partial(turn, queue="0"), st.just(SERIAL)))


def test_a_pass_without_source_leaves_a_gap_and_keeps_the_report():
    error = failure(eval("lambda plan: reverse_queues(plan)"), st.just(SERIAL))
    assert "my_pass = ...  # Put your pass here" in error.program
    assert error.report.verdict == "refuted"


def test_a_pass_that_raises_is_shrunk_and_reproduced():
    def fragile(plan):
        return plan if len(plan) < 3 else {}["three"]

    error = failure(fragile, plans())
    assert str(error).startswith("fragile raised KeyError")
    assert len(built(error.program)) == 3
    with pytest.raises(KeyError, match="three"):
        exec(error.program, {})


@pytest.mark.parametrize(("output", "cause"), [(None, "returned None"), ("a.json", "got str")])
def test_an_output_that_is_no_schedule_fails(output, cause):
    assert cause in str(failure(lambda plan: output, st.just(SERIAL)))


def test_unknown_is_no_pass():
    error = failure(lambda plan: plan, st.just(SERIAL), engine="z3", timeout=1e-9)
    assert error.report.verdict == "unknown"


def test_a_failure_that_does_not_repeat_still_fails():
    calls = itertools.count()
    error = failure(lambda plan: plan if next(calls) else reverse_queues(plan), st.just(SERIAL))
    assert "did not fail on this input a second time" in str(error)


@pytest.mark.parametrize("strategy", [plans, moe_topologies, fx_graphs, pipeline_schedules])
def test_a_pass_that_changes_nothing_is_said_to(strategy):
    summary = check(lambda schedule: schedule, strategy(), max_examples=5)
    assert (summary.examples, summary.changed) == (5, 0)
    assert "never changed anything" in str(summary)


def test_a_sound_pass_gets_the_layer_and_its_changes_are_counted():
    def ratr(configs, layer):
        local, rows = layer.experts // layer.ep, layer.seq_size // layer.tp
        for rank, config in enumerate(configs):
            dispatch, combine = (
                layer.experts * rows // t for t in (layer.dispatch_tile, layer.combine_tile)
            )
            swiglu = local * layer.ep * rows // layer.swiglu_tile
            revise_task_queue(config, layer.split_value(rank), dispatch, swiglu, combine)

    summary = check(ratr, moe_topologies(), max_examples=10)
    assert 0 < summary.changed <= summary.examples == 10
    assert "never" not in str(summary)


@pytest.mark.parametrize(
    "returning", [lambda g: True, lambda g: g.graph, lambda g: PassResult(g, True)]
)
def test_each_way_to_give_back_a_graph_is_checked(returning):
    def drop_output(graph):
        graph.graph.output_node().args = ((),)
        return returning(graph)

    reproduced(failure(drop_output, fx_graphs(max_steps=1)))


def test_a_pass_that_names_a_namespace_of_operators_is_reproduced():
    c10d = torch.ops._c10d_functional

    def drop_waits(module):
        for wait in module.graph.find_nodes(op="call_function", target=c10d.wait_tensor.default):
            wait.replace_all_uses_with(wait.args[0])
            module.graph.erase_node(wait)

    module = make_fx(lambda x: c10d.wait_tensor(x), tracing_mode="fake")(torch.ones(2))
    assert (
        "c10d = torch.ops._c10d_functional"
        in reproduced(failure(drop_waits, st.just(module))).program
    )


def test_a_graph_with_attributes_and_odd_names_is_reproduced():
    graph = fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(2, 2)))
    next(iter(graph.graph.nodes)).name = "graph"
    again = built(failure(operator.neg, st.just(graph)).program)
    assert torch.equal(again(torch.ones(2)), graph(torch.ones(2)))


def test_a_graph_that_cannot_be_written_leaves_a_marked_gap():
    graph = fx.symbolic_trace(lambda x: x)
    next(iter(graph.graph.nodes)).meta["val"] = torch.eye(2).to_sparse()
    program = failure(operator.neg, st.just(graph)).program
    assert "# Build the input here: the graph has sparse" in program


def test_unsafe_inputs_are_not_blamed_on_the_pass():
    racy = SERIAL.with_queues({"0": ["a"], "1": ["b"]})
    summary = check(lambda plan: plan, st.sampled_from([SERIAL, racy]))
    assert (summary.examples, summary.skipped) == (1, 1)
    with pytest.raises(InputError, match="no schedule that is safe"):
        check(lambda plan: plan, st.just(racy))


def test_the_input_is_judged_with_the_options_that_need_no_baseline():
    rows = ["0RECV_B0,0F0,0SEND_F0,0B0", "1RECV_F0,1F0,1B0,1SEND_B0"]
    buffered_only = PipelineSchedule(row.split(",") for row in rows)
    with pytest.raises(PassError, match="lost-task"):
        check(
            lambda schedule: schedule.rows[0].remove("0B0"), st.just(buffered_only), p2p="buffered"
        )

    def negate_twice(module):
        _, first, second, _ = module.graph.nodes
        second.target = first.target

    module = make_fx(lambda x: x.neg().relu())(torch.ones(2))
    with pytest.raises(PassError, match="changed-task"):
        check(negate_twice, st.just(module), max_memory_growth=0.5)


@pytest.mark.parametrize(
    ("some_pass", "strategy", "options", "cause"),
    [
        (3, plans(), {}, "needs a function"),
        (reverse_queues, plans, {}, "call it"),
        (reverse_queues, st.integers(), {}, "what the strategy draws"),
        (reverse_queues, plans(), {"max_examples": 0}, "max_examples"),
        (reverse_queues, plans(), {"engine": "fast"}, "engine must be"),
        (reverse_queues, plans(), {"groups": {}}, "does not apply"),
    ],
)
def test_bad_arguments_are_refused(some_pass, strategy, options, cause):
    with pytest.raises(InputError, match=cause):
        check(some_pass, strategy, **options)


@pytest.mark.nightly
def test_the_example_finds_pytorchs_swapped_draws_in_ten_nodes(capsys):
    if dist.is_initialized():  # An earlier test's group lacks the subgroup that the example makes.
        dist.destroy_process_group()
    try:
        find_swapped_draws.main()
        text, _, program = capsys.readouterr().out.partition("This program reproduces it:\n\n")
        assert "random generator" in text
        assert len(built(program.rstrip() + "\n").graph.nodes) <= 10
        with pytest.raises(NotProvedError, match="random generator"):
            exec(program, {})
    finally:
        dist.destroy_process_group()
