"""ctypes structures with the field names and the layout of upstream's runtime config."""

import ctypes
from ctypes import c_int32, c_int64, c_uint32

from schedproof.specs.megakernel.image import encode_image


def words(names):
    return [(name, c_uint32) for name in names.split()]


def structure(name, fields, base=ctypes.Structure):
    return type(name, (base,), {"_fields_": fields})


TASK_FIELDS = [
    *words("task_type task_aicore_type num_inputs num_outputs trigger_event dependent_event"),
    ("inputs", c_uint32 * 16 * 4),
    ("outputs", c_uint32 * 16 * 4),
    *words("tiling_data_position tiling_data_offset task_index task_split_num task_split_value"),
    *words("extra_value_0 extra_value_1 dependency_poll_interval_us"),
    *words("profile_desc_id profile_owner_id"),
]
Header = structure(
    "RuntimeConfigC",
    [
        *words("task_num num_workers task_capacity event_capacity ready_event diagnostic_mode"),
        *words("aic_profile_record_capacity aiv_profile_record_capacity completion_event"),
        *words("protocol_version queue_layout worker_queue_offset"),
        ("_padding", c_uint32 * 4),
    ],
)
Dynamic = structure(
    "DynamicDataC",
    [
        *words("dynamic_type dynamic_input_position dynamic_group_size"),
        ("dynamic_max_seq_len", c_int32),
    ],
)
Worker = structure("WorkerQueueC", words("begin end ready_depth stride wait_mode poll_interval_us"))


def sized(tasks, events=1024, task_fields=TASK_FIELDS):
    """The class of a config with at most 24 cube cores and 16 local experts."""
    fields = [
        ("all_event_num_triggers", c_int32 * events),
        ("all_tasks", structure("TaskDescC", task_fields) * tasks),
        ("all_events", c_uint32 * 4 * events),
        ("task_index_num", c_int32 * 4),
        *((f"{name}_task_indices", c_int32 * tasks) for name in ("cube", "vector", "mix")),
        ("dynamic_data", Dynamic),
        ("grouped_matmul_group_list", c_int64 * 512),
        ("atomic_add_values", c_int32 * 8),
    ]
    return structure("SizedRuntimeConfigC", fields, Header)


def live(config):
    """One of our configs, as upstream would hold it."""
    made = sized(config.task_capacity, config.event_capacity).from_buffer_copy(encode_image(config))
    made.worker_queue_offset = 0
    if config.worker_queues:
        made.worker_queues = (Worker * len(config.worker_queues))(*config.worker_queues)
    return made
