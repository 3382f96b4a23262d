from schedproof import Plan, Task
from schedproof import assert_verified, snapshot

def reverse_queues(plan):
    return plan.with_queues({name: queue[::-1] for name, queue in plan.queues.items()})

def build():
    tasks = [
        Task('t0', op='op0'),
        Task('t1', op='op1', needs=['t0']),
    ]
    return Plan.from_tasks(tasks, {'q0': ['t0', 't1']})

def reproduce():
    before = build()
    subject = snapshot(before)
    result = reverse_queues(subject)
    assert_verified(result, before, engine='graph')

reproduce()
