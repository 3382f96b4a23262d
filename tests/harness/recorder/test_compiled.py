"""A recording holds what a compiled region runs. Each rank takes seconds to import Inductor."""

import shutil

import pytest

from schedproof import verify
from schedproof.specs.recording.events import DEFAULT_STREAM, Allocated, Ran
from tests.support import compiled_programs as programs
from tests.support.compiled_programs import events, recorded, story, ways

nightly = pytest.mark.nightly
needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not on PATH")


def codes(recording):
    return [finding.code for finding in verify(recording).findings]


def assumes(report, words):
    return any(words in assumption for assumption in report.assumptions)


def reason(report):
    assert report.verdict == "unknown", str(report)
    return report.claims[0].reason


def test_the_order_of_our_back_end_is_recorded_and_not_the_eager_one():
    eager = recorded(programs.trains, world_size=1, disable=True)
    options = {"backend": "schedproof", "options": {"max_memory_growth": None}}
    ours = recorded(lambda rank: programs.trains(rank, **options), world_size=1)
    assert (story(eager)[:4], story(ours)[:4]) == ("MLwM", "LMwM")
    assert (ways(eager), ways(ours)) == (set(), {"traced"})
    assert {event.stream for event in events(ours, Ran)} == {DEFAULT_STREAM}
    report = verify(ours)
    assert report and assumes(report, "traces the same graphs on a GPU")
    assert not assumes(verify(eager), "compil")


def test_a_back_ends_own_fault_is_found():
    assert "race" in codes(recorded(programs.loses_its_waits, world_size=1))


@pytest.mark.parametrize("back_end", ["eager", pytest.param("schedproof", marks=nightly)])
def test_a_hang_at_a_graph_break_is_found(back_end):
    recording = recorded(lambda rank: programs.hangs_at_a_graph_break(rank, backend=back_end))
    assert ways(recording) == {"traced"} and "mismatched-message" in codes(recording)


def test_a_compiled_region_runs_on_its_callers_stream():
    recording = recorded(programs.is_called_on_a_side_stream, world_size=1)
    assert (ways(recording), codes(recording)) == ({"traced"}, ["race"])


def test_a_region_with_streams_runs_as_it_is_written():
    recording = recorded(programs.uses_a_side_stream, world_size=1)
    report = verify(recording)
    assert codes(recording) == ["race"] and assumes(report, "step: it uses streams or events")


def test_a_region_that_uses_both_memories_keeps_its_copy():
    report = verify(recorded(programs.copies_to_the_host, world_size=1, communicates=False))
    assert report and assumes(report, "in the host's memory")


def test_a_collective_of_a_region_that_was_not_compiled_is_not_proved():
    report = verify(recorded(programs.copies_to_the_host, world_size=1, communicates=True))
    assert "could not be compiled here" in reason(report)


def test_a_graph_that_serves_both_memories_is_not_proved():
    report = verify(recorded(programs.serves_both_memories, world_size=1))
    assert "both the host and the device" in reason(report)


@needs_a_compiler
@pytest.mark.parametrize(
    ("device", "backend", "world_size"),
    [("cuda", "nccl", 1), pytest.param("cpu", "gloo", 2, marks=nightly)],
)
def test_inductors_reuse_of_a_buffer_in_flight_is_found(device, backend, world_size):
    step = programs.view_then_wait
    recording = recorded(programs.infers, step, device, backend=backend, world_size=world_size)
    [finding] = verify(recording).findings
    assert "all_to_all may still be reading a tensor when mm writes it" in finding.message
    assert "mm, in Inductor's code," in finding.where
    assert ways(recording) == {"traced", "generated-on-cpu" if device == "cuda" else "generated"}


@nightly
@needs_a_compiler
def test_inductors_sound_code_is_proved_with_what_it_assumes_of_a_gpu():
    report = verify(recorded(programs.infers, programs.wait_then_view, mode="reduce-overhead"))
    assert report and assumes(report, "Inductor's code for a GPU")


@nightly
@needs_a_compiler
def test_a_reuse_that_only_a_gpu_might_make_is_not_proved():
    recording = recorded(programs.infers, programs.view_then_wait_with_no_reuse, world_size=1)
    assert "not awaited directly" in reason(verify(recording))


@nightly
@needs_a_compiler
def test_our_order_under_inductor_is_recorded():
    recording = recorded(programs.trains_under_inductor_options)
    assert story(recording)[:4] == "LMwM" and ways(recording) == {"traced", "generated-on-cpu"}
    assert verify(recording)


@nightly
def test_a_wrapper_in_cpp_is_not_proved():
    options = {"cpp_wrapper": True}
    report = verify(recorded(programs.infers, programs.view_then_wait, options=options))
    assert "could not be compiled here" in reason(report) and assumes(report, "cpp_wrapper=True")


@nightly
@needs_a_compiler
@pytest.mark.parametrize("size", [8, 256])
def test_inductors_kernels_read_and_write_on_the_device(size):
    recording = recorded(programs.trains, size, hollow=size > 8)
    kernels = [event for event in events(recording, Ran) if event.operator == "a fused kernel"]
    kernels = [kernel for kernel in kernels if kernel.writes]
    on_device = {event.buffer for event in events(recording, Allocated)}
    assert kernels and all(kernel.stream == DEFAULT_STREAM for kernel in kernels)
    assert all(extent.buffer in on_device for kernel in kernels for extent in kernel.writes)
    assert any(kernel.reads for kernel in kernels) and verify(recording)


@nightly
@needs_a_compiler
@pytest.mark.parametrize(
    ("way", "back_end", "compiled"),
    [
        ("ddp", "inductor", {"split"}),
        ("fsdp", "inductor", {"split"}),
        ("tp", "inductor", {"generated-on-cpu", "split"}),
        ("tp", "schedproof", set()),
    ],
)
def test_compiled_parallel_training_is_proved(way, back_end, compiled):
    recording = recorded(lambda rank: programs.trains_in_parallel(rank, way, backend=back_end))
    assert ways(recording) == {"traced", *compiled}
    assert verify(recording)
