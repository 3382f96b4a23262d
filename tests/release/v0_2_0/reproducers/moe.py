from schedproof import assert_verified, snapshot
from schedproof.core.megakernel import MoeLayer
from schedproof.core.megakernel import plan_moe

def repeat_a_task(configs):
    configs[0].vector_task_indices[0] = configs[0].vector_task_indices[1]

def build():
    return MoeLayer(backward=False, tp=1, ep=1, seq_size=1, experts=1, top_k=1, mode='push', dispatch_tile=1, swiglu_tile=1, combine_tile=1, hidden=1, intermediate=1, cube_cores=1, order='stage')

def reproduce():
    layer = build()
    before = plan_moe(layer, reorder=False)
    subject = snapshot(before)
    result = repeat_a_task(subject)
    assert_verified(subject, before, engine='graph')

reproduce()
