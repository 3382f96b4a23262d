"""The pass says what it gained, and prices the rules that held it back."""

import pytest

from schedproof import NotProvedError, checked
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.core.overlap.gain import Gain, Simulated
from tests.support.fx import aten, gather, graph, reduce, wait

NEG = aten.neg.default


def overlapped(module, growth=None, **costs):
    overlap = AutoOverlapPass()
    overlap.run(module, PassConfig(True, lambda node: costs.get(node.name, 0), growth))
    return overlap.gain


def late_launch():
    return graph(
        a=(NEG, "%z"), b=(aten.sum.default, "%a"), y=reduce("%x"), w=wait("%y"), returns="w b"
    )


def test_it_gives_the_step_the_exposed_time_and_the_peak_before_and_after():
    gain = overlapped(late_launch(), a=6, y=10)
    # Two inputs of 64 bytes, then `a` and `y`, and a sum of 4.
    assert gain.before == Simulated(step=16, exposed=10, peak=196)
    assert gain.after == Simulated(step=10, exposed=4, peak=260)
    assert gain.notes() == [
        "the simulated step goes from 16 to 10 (38% shorter), its exposed communication from 10 "
        "to 4, and its peak memory from 196 bytes to 260 bytes"
    ]


def test_the_memory_budget_is_priced_when_it_held_the_pass_back():
    def module():
        nodes = {"a": (NEG, "%z"), "b": (NEG, "%a"), "c": (aten.sum.default, "%b")}
        return graph(**nodes, y=reduce("%x"), w=wait("%y"), returns="w c")

    gain = overlapped(module(), 0, a=3, b=3, y=10)
    [restraint] = gain.restraints
    assert (gain.after.step, restraint.rule) == (16, "memory-budget")
    assert restraint.without == overlapped(module(), a=3, b=3, y=10).after
    assert "without one, the simulated step takes 10 at a peak of 320 bytes" in gain.notes()[1]
    assert overlapped(module(), 1, a=3, b=3, y=10).restraints == ()


def two_launches(second):
    nodes = {"a": (NEG, "%z"), "y": reduce("%a"), "w": wait("%y")}
    return graph(**nodes, y2=gather(second), w2=wait("%y2"), returns="w w2")


def test_the_launch_order_is_priced_when_a_later_launch_was_ready_sooner():
    gain = overlapped(two_launches("%x"), a=5, y=5, y2=5)
    [restraint] = gain.restraints
    assert (gain.after.step, restraint.rule, restraint.without.step) == (15, "launch-order", 10)
    assert "in another, the simulated step takes 10;" in gain.notes()[1]


def test_a_launch_that_needs_the_one_before_is_not_blamed_on_their_order():
    gain = overlapped(two_launches("%w"), a=5, y=5, y2=5)
    assert gain.restraints == ()
    assert str(gain).startswith("no simulated gain: the step takes 15, of which 10 is exposed")


def test_a_graph_with_no_communication_has_no_gain_and_forgets_the_last():
    overlap = AutoOverlapPass()
    overlap.run(late_launch(), PassConfig())
    assert overlap.gain.unit == "us"
    overlap.run(graph(a=(NEG, "%z"), returns="a"), PassConfig())
    assert overlap.gain is None


def test_an_order_that_is_undone_is_not_said_to_have_gained():
    gate = checked(AutoOverlapPass(), max_memory_growth=0)
    with pytest.raises(NotProvedError):
        gate(late_launch(), PassConfig(max_memory_growth=None))
    assert not any("simulated" in note for note in gate.report.notes)


def test_large_figures_take_larger_units():
    before = Simulated(step=25_000, exposed=1_234.5, peak=3 << 29)
    gain = Gain(before=before, after=Simulated(step=30_000, exposed=0, peak=5 << 20), unit="us")
    assert str(gain) == (
        "the simulated step goes from 25 ms to 30 ms (20% longer), its exposed communication from "
        "1,234 us to 0 us, and its peak memory from 1.5 GiB to 5 MiB"
    )


def test_the_launch_order_is_priced_among_buckets():
    late = {"a": (NEG, "%z"), "y": reduce("%a", group="1"), "w": wait("%y")}
    early = {"g": gather("%x"), "v": wait("%g"), "g2": gather("%z"), "v2": wait("%g2")}
    module, costs = graph(**late, **early, returns="w v v2"), {"a": 8, "y": 1, "g": 5, "g2": 5}
    config = PassConfig(
        True, lambda node: costs.get(node.name, 0), None, bucket_all_gathers=True, latency=4
    )
    overlap = AutoOverlapPass()
    overlap.run(module, config)
    [restraint] = overlap.gain.restraints
    assert "coalesced" in module.code
    assert (overlap.gain.after.step, restraint.without.step) == (14, 9)
