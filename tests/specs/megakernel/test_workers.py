import gzip
import struct

import pytest

from schedproof import InputError, verify
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.config import Core, WaitMode, WorkerQueue
from schedproof.specs.megakernel.image import decode_image, encode_image
from schedproof.specs.megakernel.lowering import lower
from schedproof.specs.megakernel.workers import (
    Worker,
    check_dealt_in_turn,
    check_worker_queues,
    set_worker_queues,
    workers,
)
from tests.support.megakernel import TINY, on_worker_queues, tiny
from tests.support.shared import DATA

#: Where the six records of the tiny forward layer lie.
RECORDS = 43_520


def with_record(index, layer=TINY, **changes):
    configs = on_worker_queues(plan_moe(layer))
    records = configs[0].worker_queues
    records[index] = records[index]._replace(**changes)
    return configs


def codes(configs):
    return [finding.code for finding in verify(configs, engine="graph").findings]


def test_every_reference_image_reads_back():
    files = list(DATA.glob("upstream/*/*.bin.gz"))
    assert len(files) == 40
    for file in files:
        image = gzip.decompress(file.read_bytes())
        assert encode_image(decode_image(image)) == image, file


def test_the_records_follow_a_layout_0_image():
    old, new = (encode_image(c[0]) for c in (plan_moe(TINY), on_worker_queues(plan_moe(TINY), 8)))
    assert struct.unpack_from("<2I", new, 40) == (2, RECORDS)
    assert new[:40] + bytes(8) + new[48:RECORDS] == old
    assert struct.unpack_from("<6I", new, RECORDS + 24) == (1, 8, 8, 2, 1, 5)
    assert struct.unpack_from("<6I", new, RECORDS + 5 * 24) == (3, 13, 8, 4, 1, 5)
    assert len(new) == RECORDS + 6 * 24


def test_each_worker_gets_the_slots_of_its_record():
    found = workers(with_record(5, begin=4, end=9, stride=3)[0], vector_lanes=2)
    assert {worker.name: worker.tasks.tolist() for worker in found} == {
        "cube0": [4, 6, 12, 14],
        "cube1": [5, 7, 13, 15],
        "vector0": [0, 8, 16, 20],
        "vector1": [2, 9, 18],
        "vector2": [1, 10, 17],
        "vector3": [8, 11],
    }


def test_the_plan_has_each_workers_depth_and_way_of_waiting():
    configs = with_record(3, depth=256, wait_mode=0)
    for index, changes in ((0, {"depth": 1, "wait_mode": 0}), (1, {"depth": 2})):
        configs[1].worker_queues[index] = configs[1].worker_queues[index]._replace(**changes)
    plan = lower(configs).plan
    assert plan.windows == {"rank0/vector1": 256, "rank1/cube1": 2}
    assert plan.blocking == ("rank0/vector1",)
    assert len(plan.queue_names) == 12


@pytest.mark.parametrize(
    ("index", "changes", "expected"),
    [
        (0, {}, []),
        (5, {"end": 11}, ["lost-task"]),
        (5, {"stride": 2}, ["repeated-task"]),
        (1, {"begin": 0}, ["lost-task", "repeated-task"]),
    ],
)
def test_records_that_miss_or_share_a_slot_lose_or_repeat_its_task(index, changes, expected):
    assert sorted(set(codes(with_record(index, **changes)))) == expected


def test_ranks_may_differ_in_their_layout():
    configs = plan_moe(TINY)
    on_worker_queues(configs[:1])
    assert verify(configs, engine="graph").verdict == "proved"


def test_a_matmul_groups_cores_are_those_of_the_records():
    """Dealt in turn, these queues are sound. In two halves, each core gets whole groups."""
    configs = with_record(0, end=4, stride=1)
    configs[0].worker_queues[1] = WorkerQueue(4, 8, 0, 1, 1, 5)
    finding = verify(configs, engine="graph").findings[0]
    assert finding.code == "shared-core" and "both run on rank0/cube0" in finding.message
    assert "worker queue" in finding.hint
    mixed = [configs[0], plan_moe(TINY)[1]]
    assert verify(mixed, engine="graph").findings[0].hint == finding.hint
    configs[0].cube_task_indices[:] = 4, 6, 12, 14, 5, 7, 13, 15
    assert codes(configs) == []


def test_all_three_workers_a_cube_come_to_the_completion_barrier():
    configs = on_worker_queues(plan_moe(tiny(mode="pull")))
    assert verify(configs, engine="graph").verdict == "proved"
    configs[1].thresholds[configs[1].completion_event] = 4
    claim = verify(configs, engine="graph").claim("deadlock-free")
    assert claim.verdict == "unknown" and "the threshold 4, not 6" in claim.reason


@pytest.mark.parametrize(
    ("word", "value", "cause"),
    [
        (0, 14, "the begin 14, which is past its end, 13"),
        (1, 14, "the end 14, but its queue has the length 13"),
        (2, 257, "the depth 257"),
        (3, 0, "the stride 0"),
        (3, 2**32 - 11, "the stride 4294967285, with which .* overflows"),
        (4, 2, "the wait mode 2"),
        (5, 0, "wait mode 1 with the poll interval 0"),
    ],
)
def test_a_bad_record_is_refused_by_its_worker(word, value, cause):
    configs = with_record(3, **{WorkerQueue._fields[word]: value})
    image = bytearray(encode_image(on_worker_queues(plan_moe(TINY))[0]))
    struct.pack_into("<I", image, RECORDS + 3 * 24 + 4 * word, value)
    for refuse in (lambda: decode_image(image), lambda: encode_image(configs[0])):
        with pytest.raises(InputError, match=f"vector1 has {cause}"):
            refuse()
    with pytest.raises(InputError, match=f"rank 0: the worker queue of vector1 has {cause}"):
        verify(configs)


@pytest.mark.parametrize(
    "changes", [{"begin": 13}, {"stride": 2**32 - 12}, {"wait_mode": 0, "poll_interval_us": 0}]
)
def test_a_record_at_the_edge_is_taken(changes):
    configs = with_record(3, **changes)
    assert decode_image(encode_image(configs[0])).worker_queues == configs[0].worker_queues


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("worker_queues", None, "there are no worker_queues"),
        ("worker_queues", [(0,) * 6] * 6, "must be a list of WorkerQueue"),
        ("worker_queues", [WorkerQueue(0, 0, 0, 1, 0, 0)] * 5, "there are 5 worker_queues"),
        ("worker_queues", [WorkerQueue(-1, 0, 0, 1, 0, 0)] * 6, "a begin that is no 32-bit word"),
        ("worker_queues", [WorkerQueue(0, 0, 0, 1, 0, 2**32)] * 6, "_us that is no 32-bit word"),
        ("worker_queues", [WorkerQueue(0, 0, 0, 1, 0, 0), (0,) * 6] * 3, "a list of WorkerQueue"),
        ("queue_layout", 0, "the device ignores the worker_queues"),
        ("queue_layout", 1, "queue_layout is 1"),
    ],
)
def test_a_config_whose_records_do_not_fit_its_header_is_refused(field, value, cause):
    configs = on_worker_queues(plan_moe(TINY))
    setattr(configs[0], field, value)
    with pytest.raises(InputError, match=cause):
        verify(configs)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda image: image[:-1], "cut short: it has 43,663 bytes, .* 6 workers need 43,664"),
        (lambda image: image[:RECORDS], "cut short: it has 43,520 bytes"),
        (lambda image: image + bytes(24), "43,688 bytes, but .* only 43,664"),
        (lambda image: image[:44] + bytes(4) + image[48:], "worker_queue_offset is 0, but"),
    ],
)
def test_a_damaged_image_is_refused(damage, cause):
    with pytest.raises(InputError, match=cause):
        decode_image(damage(encode_image(on_worker_queues(plan_moe(TINY))[0])))


def test_records_past_the_limits_are_refused():
    config = plan_moe(TINY)[0]
    config.num_workers = 2 * 4096
    everything = WorkerQueue(0, 13, 0, 1, 0, 0)
    set_worker_queues(config, [everything._replace(end=0)] * 4096 + [everything] * 8192)
    with pytest.raises(InputError, match=r"106,496 slots, and the limit .* is 100,042"):
        workers(config, 0)
    full, rest = divmod(100_042, 13)
    at_limit = [everything] * full + [everything._replace(end=rest)]
    set_worker_queues(config, [everything._replace(end=0)] * (12_287 - full) + at_limit)
    check_worker_queues(config)
    config.num_workers += 2
    config.worker_queues += [everything._replace(end=0)] * 3
    with pytest.raises(InputError, match="12,291 worker queues"):
        workers(config, 0)
    image = bytearray(encode_image(on_worker_queues(plan_moe(TINY))[0]))
    struct.pack_into("<I", image, 4, 2 * 4097)
    with pytest.raises(InputError, match="12,291 worker queues, and the limit is 12,288"):
        decode_image(image)


def test_a_worker_can_miss_a_ready_task_from_the_depth_2_on():
    found = [Worker(Core.CUBE, 0, [], depth, WaitMode.HEAD).blocks_on_head for depth in range(3)]
    assert found == [False, False, True]


def test_a_queue_is_dealt_in_turn_whichever_cores_stay_idle():
    config = with_record(0, stride=1)[0]
    config.worker_queues[1] = WorkerQueue(8, 8, 0, 1, 1, 5)
    check_dealt_in_turn(config, Core.CUBE, "a reorder")
    config.worker_queues[1] = WorkerQueue(8, 8, 0, 0, 1, 5)
    with pytest.raises(InputError, match="cube1 has the stride 0"):
        check_dealt_in_turn(config, Core.CUBE, "a reorder")
