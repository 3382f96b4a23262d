from hypothesis import find, given, settings
from torch.distributed.pipelining.schedules import _Action, _add_send_recv

from schedproof.proofs.pipeline.check import check_pipeline
from schedproof.proofs.settings import Settings
from schedproof.specs.pipeline.schedule import PipelineSchedule
from schedproof.strategies.pipelines import pipeline_schedules

GRAPH = Settings(engine="graph")


@settings(max_examples=40)
@given(pipeline_schedules())
def test_every_schedule_is_proved_with_no_warning_under_every_transport(schedule):
    for p2p in ("rank", "pair", "direction", "buffered"):
        report = check_pipeline(schedule, None, GRAPH, p2p=p2p)
        assert report and not report.warnings


@settings(max_examples=30)
@given(pipeline_schedules(comms=False))
def test_torch_can_add_the_communication_and_its_result_is_proved(schedule):
    ranks = {a.stage: r for r, row in enumerate(schedule.actions()) for cell in row for a in cell}
    rows = {rank: list(map(_Action.from_str, row)) for rank, row in enumerate(schedule.rows)}
    lowered = PipelineSchedule(_add_send_recv(rows, ranks.get, len(ranks)))
    assert check_pipeline(lowered, schedule, GRAPH)


def test_a_failure_shrinks_to_a_small_schedule():
    smallest = find(pipeline_schedules(), lambda schedule: "SEND" in schedule.to_csv())
    assert smallest.to_csv() == (
        "0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD\n1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD\n"
    )
