"""Runs a drawn program's own source on the emulated machine, under many schedules."""

import ast
from inspect import isgenerator
from random import Random

from tests.support.eager_search.collectives import Distributed, Functional
from tests.support.eager_search.device import Device
from tests.support.eager_search.machine import Fault, Machine, Queue
from tests.support.eager_search.network import Endpoint, Network


def emulate(program, schedules=40):
    """What each rank returns. Raises `Fault` unless all schedules finish with the same numbers."""
    code = _resumable(program.source)
    first = _run(code, program.world_size, 0)
    for seed in range(1, schedules):
        if _run(code, program.world_size, seed) != first:
            raise Fault(f"schedules 0 and {seed} give different numbers")
    return first


def _run(code, world_size, seed):
    machine = Machine(Random(seed))
    network = Network(machine)
    results = [None] * world_size

    def host(rank):
        device = Device(machine, rank)
        scope = {"torch": device.as_torch(), "dist": Distributed(Endpoint(network, device))}
        scope.update(funcol=Functional(scope["dist"]), blocking=_blocking)
        exec(code, scope)
        results[rank] = yield from scope["run"](rank)

    for rank in range(world_size):
        Queue(machine, f"host {rank}", host=True).put(host(rank))
    machine.run()
    network.check_all_met()
    return results


def _blocking(result):
    if isgenerator(result):
        result = yield from result
    yield
    return result


class _Resumable(ast.NodeTransformer):
    """Makes a generator of `run`, which can pause in any call. So hosts need no threads."""

    def visit_Call(self, node):
        call = ast.Call(ast.Name("blocking", ast.Load()), [self.generic_visit(node)], [])
        return ast.YieldFrom(call)

    def visit_Lambda(self, node):
        return node

    def visit_Import(self, node):
        return None


def _resumable(source):
    tree = ast.fix_missing_locations(_Resumable().visit(ast.parse(source)))
    return compile(tree, "<emulated>", "exec")
