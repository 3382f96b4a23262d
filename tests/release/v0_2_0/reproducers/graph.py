import torch
import torch.distributed._functional_collectives
from schedproof import assert_verified, snapshot
from schedproof.core.overlap.schedule import AutoOverlapPass
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode

def overlap_and_drop_waits(module):
    from schedproof.core.overlap import PassConfig
    AutoOverlapPass().run(module, PassConfig())
    for node in list(module.graph.nodes):
        if 'wait_tensor' in str(node.target):
            node.replace_all_uses_with(node.args[0])
            module.graph.erase_node(node)

def build():
    graph = fx.Graph()

    def node(name, target, *args, op="call_function", val=None, kwargs=None):
        made = graph.create_node(op, target, args, kwargs, name)
        made.meta.update({} if val is None else {"val": val})
        return made

    with FakeTensorMode():
        x0 = node('x0', 'x0', op='placeholder', val=torch.empty((4, 4)))
        x1 = node('x1', 'x1', op='placeholder', val=torch.empty((4, 4)))
        all_reduce_default = node('all_reduce_default', torch.ops._c10d_functional.all_reduce.default, x1, 'sum', '0', val=torch.empty((4, 4)))
        wait_tensor_default = node('wait_tensor_default', torch.ops._c10d_functional.wait_tensor.default, all_reduce_default, val=torch.empty((4, 4)))
        graph.output((x0, x1, wait_tensor_default))
    return fx.GraphModule({}, graph)

def reproduce():
    before = build()
    subject = snapshot(before)
    result = overlap_and_drop_waits(subject)
    assert_verified(subject, before, engine='graph')

reproduce()
