"""`torch.compile(model, backend="schedproof")`: overlaps and proves forward and backward."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import fx
from torch._dynamo.backends.common import aot_autograd

from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.frontends.checked_pass import checked
from schedproof.specs.errors import InputError
from schedproof.specs.report import NotProvedError, Verdict

_OPTIONS = ("cost", "max_memory_growth", "engine", "timeout", "transport", "on_report")
_log = logging.getLogger("schedproof")


def backend(
    graph: fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """A graph that can be neither proved nor refuted runs in its own order, with a warning."""
    given = dict(options or {})
    if strangers := sorted(given.keys() - _OPTIONS):
        raise InputError(
            f"the back end has no option {strangers[0]!r}; it has {', '.join(_OPTIONS)}"
        )
    on_report = given.pop("on_report", lambda report: None)
    checking = {
        name: given.pop(name) for name in ("engine", "timeout", "transport") if name in given
    }
    config = PassConfig(**given)
    reorder = AutoOverlapPass()
    overlap = checked(reorder, max_memory_growth=config.max_memory_growth, **checking)

    def compiler(module: fx.GraphModule, _inputs: Sequence[Any]) -> Any:
        try:
            overlap(module, config)
        except NotProvedError as error:
            if error.report.verdict is Verdict.REFUTED:
                raise
            warnings.warn(f"a graph runs without overlap, since {error}", stacklevel=1)
        for hold_up in reorder.held_back[:1]:
            others = len(reorder.held_back) - 1
            _log.warning(
                "%s%s", hold_up, f" (and {others:,} more: see the report)" if others else ""
            )
        _log.info("%s", overlap.report)
        on_report(overlap.report)
        return make_boxed_func(module.forward)

    compile_graph = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=compiler,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return compile_graph(graph, inputs)
