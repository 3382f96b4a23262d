from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.config import TaskType
from schedproof.specs.megakernel.udma import UDMA_FLAG, uses_udma
from tests.support.megakernel import TINY, UDMA, tiny


def test_one_flagged_transfer_is_enough():
    config = plan_moe(TINY)[0]
    assert not uses_udma(config)
    config.tasks["extra_1"][0] = UDMA_FLAG
    assert uses_udma(config)


def test_without_the_flag_every_record_and_transfer_must_have_upstreams_form():
    whole, slow, strided, dealt, local = (plan_moe(tiny(**UDMA))[0] for _ in range(5))
    slow.tasks["dependency_poll_interval_us"][0] = 2
    strided.worker_queues[0] = strided.worker_queues[0]._replace(stride=2)
    dealt.queue_layout, dealt.worker_queues = 0, None
    local.tasks["task_type"] = TaskType.SWIGLU
    assert uses_udma(whole)
    assert not any(map(uses_udma, (slow, strided, dealt, local)))
