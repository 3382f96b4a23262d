"""Follows the results of split projections through a dry run."""

from typing import Any

from torch.utils._pytree import tree_leaves

from schedproof.specs.errors import InputError
from schedproof.specs.inline import steps as s


class Projections:
    """A packed result may only be split into its blocks, and a stacked weight only multiplied."""

    def __init__(self) -> None:
        self._results: dict[str, list[Any]] = {}
        # By id. Each entry holds its tensor, so that the id is not used again.
        self._packed: dict[int, tuple[Any, str, s.Linear]] = {}
        self._stacked: dict[int, tuple[str, s.Linear, bool]] = {}

    def results_of(self, path: str) -> list[Any]:
        """What the row of the region at `path` gives, each with its version at that time."""
        return self._results.setdefault(path, [])

    def watch(self, module: Any, path: str, region: s.TensorRegion) -> None:
        for linear in (*region.columns, region.row):
            use = path, linear, linear is region.row
            if linear.stacked:
                self._stacked[id(module.get_parameter(linear.name))] = use
            else:
                module.get_submodule(linear.name).register_forward_hook(
                    lambda _, args, output, use=use: self._note(output, *use)
                )

    def explains(self, operator: str, args: Any, output: Any) -> bool:
        """Whether this call works along the split features, and does so rightly."""
        for leaf in tree_leaves(args):
            if id(leaf) in self._stacked:
                path, linear, is_row = self._stacked[id(leaf)]
                if operator != "bmm" or args[1] is not leaf:
                    raise InputError(f"{path}.{linear.name} is used by {operator}, and not by bmm")
                self._note(output, path, linear, is_row)
                return is_row
            if id(leaf) in self._packed:
                _, path, linear = self._packed[id(leaf)]
                share = linear.out_features // leaf.shape[-1]
                blocks = [(*leaf.shape[:-1], size // share) for size in linear.blocks]
                if not operator.startswith("split") or [part.shape for part in output] != blocks:
                    raise InputError(
                        f"{path}.{linear.name} is packed, but {operator} does not split its "
                        f"result into {len(blocks)} blocks"
                    )
                return True
        return False

    def _note(self, output: Any, path: str, linear: s.Linear, is_row: bool) -> None:
        if is_row:
            self.results_of(path).append((output, output._version))
        elif linear.blocks:
            self._packed[id(output)] = output, path, linear
