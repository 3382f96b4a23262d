"""Streams and events. These wrappers follow torch's code generator, and never ran on a GPU."""

import pytest

from tests.support.wrappers import checked, outcome, reasons

SIDE = "stream1 = get_external_object_by_index(5)\n"
RECORD, WAIT = "streams.record_event.default(7, 5)", "streams.wait_event.default(7, 0)"


def on_cuda(body, **options):
    return checked(SIDE + body, device="cuda", **options)


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (f"{RECORD}; {WAIT}", "proved"),
        ("pass", "race"),
        (f"{WAIT}; {RECORD}", "race"),
        (f"{RECORD}; streams.wait_event.default(8, 0)", "race"),
        (f"{RECORD}; streams.wait_event.default(7, 5)", "race"),
        (f"{RECORD}; streams.record_event.default(7, 0); {WAIT}", "race"),
        (f"{RECORD}; streams.synchronize_event.default(7)", "proved"),
        ("streams.wait_stream.default(0, 5)", "proved"),
        ("streams.wait_stream.default(5, 0)", "race"),
        ("streams.synchronize_stream.default(5)", "proved"),
        ("streams.synchronize_stream.default(0)", "race"),
        ("streams.synchronize_device.default('cuda', 0)", "proved"),
        ("e = torch.Event(); e.record(stream1); e.wait()", "proved"),
        ("e = torch.Event(); e.record(); e.synchronize()", "race"),
    ],
)
@pytest.mark.parametrize(
    "fill", ["mm(x, w, out=b)", "triton_copy.run(x, b, 64, stream=get_raw_stream(0))"]
)
def test_a_result_of_another_stream_must_be_waited_for(fill, between, expected):
    body = f"with stream1:\n    b = new(); {fill}\n{between}\nmm(b, w, out=new())"
    assert outcome(on_cuda(body)) == expected


def test_a_kernel_runs_on_the_stream_that_it_is_given():
    body = "b = new(); raw = get_raw_stream(0)\nwith stream1:\n    {}\nb.item()"
    assert outcome(on_cuda(body.format("triton_copy.run(x, b, 64, stream=raw)"))) == "proved"


def test_an_operator_s_results_are_written_on_its_stream():
    body = "with stream1:\n    r = aten.sort.default(x)\n{}\nb = r[1]; b.item()"
    assert outcome(on_cuda(body.format("pass"))) == "race"
    assert outcome(on_cuda(body.format(f"{RECORD}; {WAIT}"))) == "proved"


def test_item_holds_the_host_for_its_own_stream():
    body = "with stream1:\n    b = new(); mm(x, w, out=b); b.item()\nb.zero_()"
    assert outcome(on_cuda(body)) == "proved"


def test_a_wait_on_a_transfer_holds_only_its_own_stream():
    body = "g = c10d.all_reduce.default(x, 'sum', '0')\nwith stream1:\n    wait(g)\n{}\ng.item()"
    [race] = on_cuda(body.format("pass")).findings
    assert "the stream of item@" in race.hint
    assert outcome(on_cuda(body.format(f"{RECORD}; {WAIT}"))) == "proved"


@pytest.mark.parametrize(
    ("before_free", "expected"),
    [("pass", "race"), (f"{RECORD}; {WAIT}", "proved"), ("streams.record_stream(b, 5)", "proved")],
)
@pytest.mark.parametrize("free", ["del b", "b = None"])
def test_a_freed_buffer_may_be_reused_while_another_stream_reads_it(free, before_free, expected):
    body = (
        "b = new(); b.zero_(); streams.wait_stream.default(5, 0)\n"
        f"with stream1:\n    mm(b, b)\n{before_free}\n{free}\nnew().zero_()\n{RECORD}; {WAIT}"
    )
    report = on_cuda(body)
    assert outcome(report) == expected
    assert all("record_stream" in each.hint for each in report.findings)


def test_a_freed_input_may_be_reused_unless_the_caller_keeps_it():
    body = f"with stream1:\n    mm(x, x)\ndel x\nnew().zero_()\n{RECORD}; {WAIT}"
    assert "whether the caller keeps x alive" in reasons(on_cuda(body))


def test_a_stream_that_is_not_joined_leaves_it_to_the_caller():
    report = on_cuda("with stream1:\n    b = mm(x, w)", returns="(b,)")
    assert outcome(report) == "unknown"


@pytest.mark.parametrize(
    ("memory", "copy", "expected"),
    [
        ("cpu_pinned", "h.copy_(x, True)", "race"),
        ("cpu", "h.copy_(x, True)", "unknown"),
        ("cpu_pinned", "h.copy_(x, False)", "proved"),
        (
            "cpu_pinned",
            "h.copy_(x, True); e = torch.Event(); e.record(); e.synchronize()",
            "proved",
        ),
    ],
)
def test_the_host_must_wait_for_a_copy_from_the_device(memory, copy, expected):
    body = f"h = empty_strided_{memory}((8, 8), (8, 1), torch.float32); {copy}; h.item()"
    assert outcome(on_cuda(body)) == expected


def test_a_second_device_is_unknown():
    assert "a second device" in reasons(on_cuda("with torch.cuda._DeviceGuard(1):\n    pass"))


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        ("aten.copy_.default(h, x, True)", "race"),
        ("aten.copy_.default(h, x)", "proved"),
        ("aten._foreach_copy_.default([h], [x], True)", "race"),
        ("h = aten._to_copy.default(x, device=device(type='cpu'), non_blocking=True)", "unknown"),
        ("h = aten._to_copy.default(x, device=device(type='cpu'))", "proved"),
        ("h = torch.ops.prims.device_put.default(x, device(type='cpu'), True)", "unknown"),
    ],
)
@pytest.mark.parametrize("first", ["", SIDE], ids=["one stream", "two streams"])
def test_an_operator_that_copies_is_a_copy_too(first, copy, expected):
    body = f"{first}h = empty_strided_cpu_pinned((8, 8), (8, 1), torch.float32); {copy}; h.item()"
    assert outcome(checked(body, device="cuda")) == expected


def test_record_stream_covers_only_the_stream_that_it_names():
    body = (
        "b = new(); streams.wait_stream.default(5, 0)\nwith stream1:\n    b.zero_()\n"
        f"streams.record_stream(b, 6); del b\nnew().zero_()\n{RECORD}; {WAIT}"
    )
    assert "record_stream has not named stream 5" in reasons(on_cuda(body))


@pytest.mark.parametrize("end", ["pass", "del b"])
def test_the_caller_may_get_the_memory_that_another_stream_still_writes(end):
    body = "b = new(); streams.wait_stream.default(5, 0)\nwith stream1:\n    b.zero_()\n"
    assert "b is freed and still in use at the return" in reasons(on_cuda(body + end))
    assert on_cuda(f"{body}{end}; {RECORD}; {WAIT}")
    assert on_cuda(f"{body}streams.record_stream(b, 5); {end}")


@pytest.mark.parametrize(("named", "expected"), [(5, "proved"), (6, "unknown")])
def test_record_stream_must_name_the_stream_that_waits_for_a_transfer(named, expected):
    body = (
        "b = new(); c10d.all_reduce_(b, 'sum', '0')\nwith stream1:\n    wait(b)\n"
        f"streams.record_stream(b, {named}); del b\nnew().zero_()\n{RECORD}; {WAIT}"
    )
    assert outcome(on_cuda(body)) == expected
