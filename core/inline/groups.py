"""The process groups of a bundle's axes, from the default group or from a `DeviceMesh`."""

import warnings
from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from schedproof.specs.errors import InputError
from schedproof.specs.inline.steps import Steps, grid_rank


def process_groups(
    steps: Steps, mesh: DeviceMesh | None = None, *, average_gradients: bool | None = None
) -> dict[str, Any]:
    """This rank's group for each axis in use, as the generated `parallelize` takes them."""
    degrees = {axis: n for axis in ("ep", "cp", "tp") if (n := getattr(steps, axis)) > 1}
    wanted = ", ".join(f"{axis}={degree}" for axis, degree in degrees.items())
    if not dist.is_initialized():
        raise InputError(f"{wanted} needs a process group: call init_process_group first")
    replicas = _replicas(steps, mesh, average_gradients)
    if mesh is None:
        ranks = steps.tp * steps.ep * steps.cp
        if dist.get_world_size() != ranks:
            raise InputError(
                f"{wanted} needs {ranks} ranks, but there are {dist.get_world_size()}; "
                "pass a mesh to use some of them, or one with a dimension named 'dp' for replicas"
            )
        return _default_groups(degrees)
    groups = {}
    for axis, degree in degrees.items():
        if axis in (mesh.mesh_dim_names or ()):
            groups[axis] = mesh.get_group(axis)
        elif mesh.ndim == len(degrees) == 1:
            groups[axis] = mesh.get_group()
        else:
            raise InputError(f"{wanted} needs a mesh with a dimension named {axis!r}")
        if groups[axis].size() != degree:
            raise InputError(
                f"{axis}={degree}, but the mesh has {groups[axis].size()} ranks for it"
            )
    return groups | replicas


def _default_groups(degrees: dict[str, int]) -> dict[str, Any]:
    if len(degrees) == 1:
        return dict.fromkeys(degrees, dist.group.WORLD)
    (outer, height), (inner, width) = degrees.items()
    rows = [[grid_rank(row, column, width) for column in range(width)] for row in range(height)]
    layout = {inner: rows, outer: [list(column) for column in zip(*rows, strict=True)]}
    return {axis: dist.new_subgroups_by_enumeration(layout[axis])[0] for axis in layout}


def _replicas(steps: Steps, mesh: DeviceMesh | None, average: bool | None) -> dict[str, Any]:
    if average is not None and not isinstance(average, bool):
        raise InputError(f"average_gradients must be True or False, not {average!r}")
    # The only dimension of a mesh is the bundle's own axis, whatever its name.
    if mesh is None or mesh.ndim == 1 or "dp" not in (mesh.mesh_dim_names or ()):
        if average:
            raise InputError(
                "average_gradients=True needs a mesh with a dimension named 'dp' "
                "beside the bundle's own"
            )
        return {}
    group = mesh.get_group("dp")
    if average is False or group.size() == 1:
        return {}
    if average is None:
        # Programs written for 0.2.0 pass such a mesh, and reduce in ways of their own.
        warnings.warn(
            "gradients are not averaged over the mesh's 'dp' dimension: give load "
            "average_gradients=True to have them averaged, or average_gradients=False if you "
            "reduce them yourself",
            stacklevel=5,  # The caller of `load`.
        )
        return {}
    if steps.replicas is None:
        raise InputError(
            "a bundle from schedproof 0.2.0 cannot average gradients: generate it again"
        )
    return {"dp": group}
