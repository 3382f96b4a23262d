from schedproof import assert_verified, snapshot
from schedproof.specs.pipeline.schedule import PipelineSchedule

def reverse_rows(schedule):
    return type(schedule)([row[::-1] for row in schedule.rows])

def build():
    return PipelineSchedule([
        ['0F0', '0B0'],
    ])

def reproduce():
    before = build()
    subject = snapshot(before)
    result = reverse_rows(subject)
    assert_verified(result, before, engine='graph')

reproduce()
