"""Graphs are drawn with the times that the overlap pass gives them."""

import json

import pytest
import torch

from schedproof import InputError, Plan, Task, show, snapshot
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.step import Step
from schedproof.pictures.steps import step_picture
from tests.support.cli import run
from tests.support.fx import aten, c10d, gather, graph, reduce, reduce_in_place, wait
from tests.support.pages import page_data

NEG = aten.neg.default
COSTS = {"a": 6, "y": 10, "y2": 3}


def cost(node):
    return COSTS.get(node.name, 0)


def two_transfers():
    transfers = {"y": reduce("%x"), "w": wait("%y"), "y2": gather("%z"), "w2": wait("%y2")}
    return graph(a=(NEG, "%z"), **transfers, returns="a w w2")


def bars(pane):
    columns = zip(pane["task"], pane["row"], pane["left"], pane["right"], strict=True)
    return {pane["names"][task]: (pane["rows"][row], *ends) for task, row, *ends in columns}


def test_a_groups_transfers_take_turns_and_a_wait_is_as_long_as_it_is_exposed(tmp_path):
    after, overlap, file = two_transfers(), AutoOverlapPass(), tmp_path / "a.html"
    overlap.run(after, PassConfig(True, cost, None))
    assert show(after, two_transfers(), output=file, cost=cost)
    data = page_data(file)
    before, after = map(bars, data["panes"])
    assert (before["w"], before["w2"]) == (("compute", 6, 16), ("compute", 16, 19))
    assert (after["a"], after["w"]) == (("compute", 0, 6), ("compute", 6, 10))
    assert after["y2's transfer"] == ("group '0'", 10, 13)
    assert data["headline"] == str(overlap.gain)
    assert "the step takes 13, of which 7 is exposed" in data["panes"][1]["summary"]


def test_a_launch_that_moves_takes_its_transfer_along():
    launches, waits = {"y": reduce("%x"), "y2": gather("%z")}, {"w": wait("%y"), "w2": wait("%y2")}
    before = graph(**launches, **waits, returns="w w2")
    after = graph(**dict(reversed(launches.items())), **waits, returns="w w2")
    chart = step_picture({"Before": [before], "After": [after]}, cost).charts["After"]
    assert [chart.names[task] for task in chart.task[chart.moved]] == ["y"]


def test_alike_ranks_share_their_rows_and_the_slowest_gives_the_figures(tmp_path):
    quick = graph(b=(NEG, "%z"), y=reduce("%x"), w=wait("%y"), returns="b w")
    slow = graph(a=(NEG, "%z"), y=reduce("%x"), w=wait("%y"), returns="a w")
    show([quick, slow, snapshot(quick)], output=tmp_path / "a.html", cost=cost)
    [pane] = page_data(tmp_path / "a.html")["panes"]
    assert pane["rows"][::2] == ["ranks 0 and 2: compute", "rank 1: compute"]
    assert "the step takes 16, of which 10 is exposed" in pane["summary"]


def test_a_fault_is_drawn_on_the_checkers_own_tasks(tmp_path):
    racing = graph(y=reduce_in_place("%x"), a=(NEG, "%x"), w=wait("%y"), returns="a w")
    assert show(racing, output=tmp_path / "a.html").verdict == "refuted"
    [pane] = page_data(tmp_path / "a.html")["panes"]
    assert pane["marks"][0]["links"] and not pane["summary"]


class Layer(torch.nn.Module):
    def forward(self, x, shard, image, filters):
        hidden = (x @ x).relu(), torch.conv2d(image, filters)
        return hidden[0] @ c10d.wait_tensor(c10d.all_gather_into_tensor(shard, 2, "0")), hidden[1]


def test_archives_are_timed_as_their_live_graphs_are(tmp_path):
    shapes = (2048, 2048), (1024, 64), (8, 256, 32, 32), (256, 256, 3, 3)
    program = torch.export.export(
        Layer(), tuple(torch.empty(each, device="meta") for each in shapes)
    )
    program.example_inputs = None
    overlap = AutoOverlapPass()
    for side in ("before", "after"):
        (tmp_path / side).mkdir()
        for rank in range(2):
            torch.export.save(program, tmp_path / side / f"rank{rank}.pt2")
        if side == "before":
            overlap.run(program.graph_module, PassConfig(max_memory_growth=None))
    done = run(
        "show", tmp_path / "after", "--against", tmp_path / "before", "-o", tmp_path / "a.json"
    )
    assert "proved" in done.stdout, done.stderr
    trace = json.loads((tmp_path / "a.json").read_text())
    assert trace["otherData"]["gain"] == str(overlap.gain)
    assert overlap.gain.after.step < overlap.gain.before.step
    step = Step(program.graph_module)
    drawn = {event["name"]: event["dur"] for event in trace["traceEvents"] if event["ph"] == "X"}
    for node, work in zip(step.nodes, step.work, strict=True):
        assert not work or drawn[node.name] == pytest.approx(work, abs=0.01)
    with pytest.raises(InputError, match="an archive has none"):
        show(tmp_path / "after", output=tmp_path / "b.html", cost=cost)


def test_any_schedule_is_drawn_from_python_but_only_a_graph_takes_costs(tmp_path):
    plan = Plan.from_tasks([Task("a", cost=3)], {"queue": ["a"]})
    assert show(plan, output=tmp_path / "a.html")
    assert page_data(tmp_path / "a.html")["panes"][0]["end"] == 3
    with pytest.raises(InputError, match="cost is for graphs"):
        show(plan, output=tmp_path / "b.html", cost=cost)
    assert not (tmp_path / "b.html").exists()


def test_a_node_quotes_the_users_line_from_its_stack_trace(tmp_path):
    module = two_transfers()
    next(node for node in module.graph.nodes if node.name == "a").meta["stack_trace"] = (
        '  File "<string>", line 1, in <module>\n'
        '  File "model.py", line 7, in forward\n    return -z  # <b>\n           ^^\n'
        '  File "/lib/site-packages/torch/_ops.py", line 3, in __call__\n    return op()\n'
    )
    show(module, output=tmp_path / "a.html", cost=cost)
    [pane] = page_data(tmp_path / "a.html")["panes"]
    fields = pane["details"][pane["names"].index("a")]
    assert (fields["where"], fields["source"]) == ("model.py:7", "return -z  # <b>")
