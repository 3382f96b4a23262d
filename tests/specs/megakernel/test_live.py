from ctypes import c_int64, c_uint32
from pathlib import Path
from types import SimpleNamespace

import pytest

from schedproof import InputError, snapshot, verify
from schedproof.core.megakernel import (
    plan_moe,
    revise_gmm_task_queue_bwd,
    revise_task_queue,
    validate_runtime_config,
)
from schedproof.specs.megakernel.image import encode_image
from schedproof.specs.megakernel.image_folder import ImageFolder
from schedproof.specs.megakernel.live import view
from tests.support.live import TASK_FIELDS, Header, live, sized, structure
from tests.support.megakernel import tiny, unordered

UPSTREAM = Path(__file__).parents[2] / "data" / "upstream"


def topology(rank=0):
    sizes = {"single_rank_expert_num": 2, "per_expert_seq_to_other": 128}
    return SimpleNamespace(ep=2, all_expert_num=4, rank_id=rank, **sizes)


def with_worker_queues():
    return list(ImageFolder.at(UPSTREAM / "moe_fwd_udma"))


def test_a_view_is_the_image_that_the_live_object_would_become():
    for config in (unordered(mode="pull")[1], with_worker_queues()[0]):
        assert encode_image(view(live(config))) == encode_image(config)


def test_both_reorders_change_live_objects_into_the_planned_ones():
    configs = [live(config) for config in unordered(backward=True)]
    before = snapshot(configs)
    for rank, config in enumerate(configs):
        revise_task_queue(cfg=config, tsv=topology(rank), dispatch_task_num=4, swiglu_task_num=4)
        revise_gmm_task_queue_bwd(config, topology(rank), act_grad_task_num=4, num_cube_cores=2)
        validate_runtime_config(cfg=config, tsv=topology(rank), num_cube_cores=2)
    assert list(map(bytes, configs)) == list(map(encode_image, plan_moe(tiny(backward=True))))
    assert list(map(bytes, before)) == list(map(encode_image, unordered(backward=True)))
    assert verify(configs, against=before, engine="graph").verdict == "proved"
    configs[1].vector_task_indices[0] = configs[1].vector_task_indices[1]
    assert "lost-task" in {finding.code for finding in verify(configs, engine="graph").findings}


def test_a_reorder_that_refuses_leaves_the_live_object_as_it_was():
    config = live(unordered(backward=True)[1])
    config.vector_task_indices[9] = 0  # in combine, which RATR comes to last
    config.cube_task_indices[7] = 0
    before = bytes(config)
    with pytest.raises(InputError, match="not the combine tasks"):
        revise_task_queue(config, topology(1), 4, 4)
    with pytest.raises(InputError, match="not the w2_grad tasks"):
        revise_gmm_task_queue_bwd(config, topology(1), 4, 2)
    assert bytes(config) == before


def test_a_snapshot_has_the_class_and_its_own_worker_queues():
    config = live(with_worker_queues()[0])
    config.task_validator = validator = object()
    before = snapshot(config)
    assert (type(before), bytes(before)) == (type(config), bytes(config))
    assert before.task_validator is validator
    config.worker_queues[0].end -= 1
    assert before.worker_queues[0].end == config.worker_queues[0].end + 1


def test_worker_queues_count_only_under_their_layout():
    configs = [live(config) for config in with_worker_queues()]
    configs[0].worker_queues[0].end -= 1
    assert [finding.code for finding in verify(configs, engine="graph").findings] == ["lost-task"]
    configs[0].queue_layout = 0
    assert view(configs[0]).worker_queues is None
    del configs[1].worker_queues
    with pytest.raises(InputError, match=r"rank 1: .* it has no worker_queues"):
        verify(configs)


@pytest.mark.parametrize(
    ("field", "index", "value", "cause"),
    [
        ("task_index_num", 0, 33, "the cube queue's length is 33, not from 0 to 32"),
        ("task_index_num", 1, -1, "the vector queue's length is -1"),
        ("task_index_num", 3, -1, "the fourth queue length is -1"),
        ("_padding", 1, 7, "the one at byte 52 is 7"),
    ],
)
def test_a_word_of_unknown_meaning_is_refused(field, index, value, cause):
    config = live(unordered()[0])
    getattr(config, field)[index] = value
    with pytest.raises(InputError, match=cause):
        verify(config)


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (Header, "it has no all_event_num_triggers"),
        (sized(16, task_fields=TASK_FIELDS[:-1]), "has 572 bytes; only 576"),
        (sized(16, task_fields=TASK_FIELDS[::-1]), "has task_type at byte 572, not at 0"),
        (
            structure("Old", [("num_workers", c_uint32), ("all_event_num_triggers", c_uint32 * 4)]),
            "header has 4 bytes",
        ),
        (structure("Point", [("x", c_uint32)]), "got Point"),
    ],
)
def test_another_structure_is_refused(made, cause):
    with pytest.raises(InputError, match=cause):
        verify(made())


def one_task(task_type, index, split):
    config = sized(16)(task_num=1, num_workers=48)
    config.dynamic_data.dynamic_group_size = 2
    task = config.all_tasks[0]
    task.task_type, task.task_index, task.task_split_num = task_type, index, split
    return config


@pytest.mark.parametrize(
    ("task_type", "index", "split", "cause"),
    [
        (102, 0, 3, "0/3: that cannot be partitioned over 2 experts"),
        (147, 0, 3, "cannot be partitioned over 2 experts"),
        (104, 0, 47, "expected 48 tasks"),
        (105, 0, 6, "cannot be partitioned over 4 experts"),
        (141, 48, 48, "task_index/task_split_num 48/48"),
        (106, 0, 0, "task_index/task_split_num 0/0"),
    ],
)
def test_the_validator_holds_each_stage_to_the_topology(task_type, index, split, cause):
    validate_runtime_config(one_task(task_type, 47, 48), topology(), 24)
    with pytest.raises(ValueError, match=cause):
        validate_runtime_config(one_task(task_type, index, split), topology(), 24)


def test_the_validator_holds_the_header_to_its_arguments():
    config = one_task(102, 0, 2)
    with pytest.raises(ValueError, match=r"num_workers is 48, not twice num_cube_cores \(20\)"):
        validate_runtime_config(config, topology(), 20)
    config.dynamic_data.dynamic_group_size = 4
    with pytest.raises(ValueError, match="dynamic_group_size is 4, but a rank has 2"):
        validate_runtime_config(config, topology(), 24)
    config.task_num = 17
    with pytest.raises(ValueError, match="task_num is 17, but the table has 16"):
        validate_runtime_config(config, topology(), 24)
    config.task_index_num[2], config.mix_task_indices[0] = 1, 16
    with pytest.raises(ValueError, match="the mix queue holds task 16"):
        validate_runtime_config(config)


def test_a_snapshot_shares_nothing_with_its_config():
    ours = unordered()[0]
    theirs = live(with_worker_queues()[0])
    theirs.worker_queues = list(theirs.worker_queues)
    ours_before, theirs_before = snapshot(ours), snapshot(theirs)
    ours.thresholds[900] = theirs.worker_queues[0].begin = 1
    assert (ours_before.thresholds[900], theirs_before.worker_queues[0].begin) == (0, 0)


def test_a_view_has_the_live_addend_and_ignores_a_stale_offset():
    config = live(unordered()[0])
    config.atomic_add_values[0], config.worker_queue_offset = 2, 64
    assert view(config).atomic_add_values[0] == 2


def test_only_a_config_with_32_bit_words_has_a_view():
    with pytest.raises(InputError, match="expected a RuntimeConfigC, not int"):
        view(3)
    fields = dict(sized(16)._fields_) | {"all_event_num_triggers": c_int64 * 1024}
    with pytest.raises(InputError, match="all_event_num_triggers is not an array of 32-bit"):
        view(structure("Wide", list(fields.items()), Header)())
