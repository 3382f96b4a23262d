"""How the config of an MoE layer shows that its transfers go over the UDMA engine."""

from schedproof.specs.megakernel.config import RuntimeConfigC, TaskType, WaitMode

#: The bit of a transfer's `extra_1` that tells the device to use that engine.
UDMA_FLAG = 16
#: Upstream gives this poll interval to the transfers of UDMA queues, and to no others.
UDMA_POLL_INTERVAL = 1


def uses_udma(config: RuntimeConfigC) -> bool:
    """By the flag, or else by the form in which upstream writes UDMA queues."""
    types = config.tasks["task_type"]
    transfers = (types == TaskType.PUT) | (types == TaskType.GET)
    if (config.tasks["extra_1"][transfers] & UDMA_FLAG).any():
        return True
    if config.worker_queues is None or not transfers.any():
        return False
    polls = config.tasks["dependency_poll_interval_us"][transfers]
    return bool((polls == UDMA_POLL_INTERVAL).all()) and all(
        (record.stride, record.wait_mode) == (1, WaitMode.RESCAN) for record in config.worker_queues
    )
