import json

from schedproof import verify
from schedproof.pictures.chrome_trace import chrome_trace
from schedproof.pictures.layout import lay_out
from tests.support.plans import plan


def events(subject, phase):
    trace = chrome_trace(verify(subject, engine="graph"), {"plan": lay_out(subject)})
    return [event for event in json.loads(trace)["traceEvents"] if event["ph"] == phase]


def test_each_task_is_a_slice_on_the_thread_of_its_queue(cycle):
    threads = {
        e["tid"]: e["args"]["name"] for e in events(cycle, "M") if e["name"] == "thread_name"
    }
    slices = [(e["name"], threads[e["tid"]], e["ts"], e["dur"]) for e in events(cycle, "X")]
    assert slices[0] == ("load", "left", 0, 6)
    assert slices[3:] == [
        ("recv b (never runs)", "right", 6.3, 1),
        ("send a (never runs)", "right", 7.3, 1),
    ]


def test_a_finding_has_marks_and_flows_that_run_forwards(cycle):
    assert [event["name"] for event in events(cycle, "i")] == ["deadlock"] * 4
    flows = list(zip(events(cycle, "s"), events(cycle, "f"), strict=True))
    assert len(flows) == 4
    assert all(start["id"] == end["id"] and start["ts"] <= end["ts"] for start, end in flows)


def test_costs_below_a_nanosecond_are_scaled_up():
    tiny = plan([{"id": "a", "cost": 2e-6}])
    assert events(tiny, "X")[0]["dur"] == 2000
    assert "a unit of cost is 1e+09 us" in events(tiny, "M")[0]["args"]["name"]
