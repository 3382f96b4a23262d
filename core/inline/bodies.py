"""Python text from steps: each step gives a few statements, in the order of the list."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, assert_never

from schedproof.specs.inline import steps as s

EXPERTS_FUNCTION = "expert_parallel"
REPLICAS_FUNCTION = "reduce_over_replicas"
KERNEL_FUNCTION = "context_parallel_attention"


def tensor_body(region: s.TensorRegion, forward: Callable[..., Any]) -> str:
    """The new body of an attention's or an MLP's `forward`, around the stock one."""
    hidden = list(inspect.signature(forward).parameters)[1]
    call = _stock_call(forward)
    lines = _unbound("tp", call)
    stand_ins = {f"{region.row.name}.bias": "None"} if region.row.bias else {}
    paired = region.heads is not None  # An attention also returns its weights.
    for step in region.steps:
        match step:
            case s.SumInputGradient():
                lines.append(f"{hidden} = SumBackward.apply({hidden}, group)")
            case s.SumGradients():
                for name in region.replicated:
                    attribute = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", f"self.{name}")
                    stand_ins[name] = f"SumBackward.apply({attribute}, group)"
            case s.Compute():
                lines += _computed("output, *rest" if paired else "output", call, stand_ins)
            case s.SumOutput():
                lines.append("output = SumForward.apply(output, group)")
            case s.AddBias():
                if region.row.bias:
                    lines.append(f"output = output + self.{region.row.name}.bias.to(output.dtype)")
            case _:
                assert_never(step)
    return _text([*lines, "return output, *rest" if paired else "return output"])


def model_body(region: s.ModelRegion, forward: Callable[..., Any]) -> str:
    """The new body of the whole model's `forward`, where ranks have different tokens."""
    call = _stock_call(forward)
    lines = _unbound(region.axis, call)
    summed = False
    for step in region.steps:
        match step:
            case s.Positions():
                ids = "global_position(index, group.rank(), length)" if step.offset else "index"
                lines += [
                    "tokens = input_ids if input_ids is not None else inputs_embeds",
                    _call("check_slice", ["tokens", "group", *_arguments(forward)]),
                    "length = tokens.shape[1]",
                    "index = torch.arange(length, device=tokens.device)",
                    f"position_ids = {ids}.unsqueeze(0)",
                    "attention_mask, use_cache = None, False",
                ]
            case s.SumGradients():
                summed = True
                lines.append("parameters = with_summed_gradients(self, group)")
            case s.Compute():
                compute = f"output = {call}"
                lines += (
                    ["with substituted(self, parameters):", _indent(compute)]
                    if summed
                    else [compute]
                )
            case _:
                assert_never(step)
    return _text([*lines, "return output"])


def experts_function(region: s.ExpertRegion) -> str:
    """The function that an MoE block calls in place of its experts."""
    lines = [
        '"""Run each token on the ranks that hold its experts."""',
        *_unbound("ep", "experts(tokens, top_k_index, top_k_weights)", owner="experts"),
        "degree = group.size()",
        "total = experts.num_experts * degree",
    ]
    padded = False
    for step in region.steps:
        match step:
            case s.SortByExpert():
                lines += [
                    "expert, order = top_k_index.flatten().sort(stable=True)",
                    "rows = tokens[order // top_k_index.shape[1]]",
                    "ids = local_expert(expert, total, degree)",
                ]
            case s.ExchangeCounts():
                lines += [
                    "ranks = torch.arange(degree, device=expert.device)",
                    "counts = (expert_rank(expert, total, degree) == ranks[:, None]).sum(1)",
                    "sent = counts.tolist()",
                    "received = all_to_all(counts, [1] * degree, [1] * degree, group).tolist()",
                ]
            case s.Dispatch():
                lines += [
                    "rows = ExchangeRows.apply(rows, sent, received, group)",
                    "ids = all_to_all(ids, sent, received, group)",
                ]
            case s.PadRow():
                padded = True
                lines += [
                    "# A spare row keeps a rank that receives nothing in the backward pass.",
                    "rows = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])",
                    "ids = torch.cat([ids, ids.new_zeros(1)])",
                ]
            case s.Compute():
                call = "experts(rows, ids[:, None], top_k_weights.new_ones(ids.shape[0], 1))"
                lines.append(f"rows = {call}{'[:-1]' if padded else ''}")
            case s.Combine():
                lines.append("rows = ExchangeRows.apply(rows, received, sent, group)")
            case s.WeightedSum():
                lines += [
                    "rows = rows[order.argsort()].unflatten(0, top_k_index.shape)",
                    "rows = (rows * top_k_weights[..., None]).sum(1).to(tokens.dtype)",
                ]
            case _:
                assert_never(step)
    header = f"def {EXPERTS_FUNCTION}(experts, tokens, top_k_index, top_k_weights):\n"
    return header + _indent(_text([*lines, "return rows"]))


def kernel_function(region: s.ContextRegion) -> str:
    """The function that an attention calls in place of its kernel."""
    call = "kernel(module, query, key, value, attention_mask, **kwargs)"
    lines = [
        '"""Attend from this rank\'s slice of the sequence to all of it."""',
        *_unbound("cp", call, owner="module"),
        'if module.config._attn_implementation not in ("eager", "sdpa"):',
        '    raise ValueError("context parallelism needs eager or sdpa attention")',
    ]
    for step in region.steps:
        match step:
            case s.Gather():
                lines.append(f"{step.tensor} = GatherSequence.apply({step.tensor}, group)")
            case s.CausalMask():
                rows = "global_position(index, group.rank(), length)" if step.shifted else "index"
                lines += [
                    "length = query.shape[2]",
                    "index = torch.arange(length, device=query.device)[:, None]",
                    "keys = torch.arange(key.shape[2], device=query.device)",
                    f"seen = visible({rows}, keys)",
                    "least = torch.finfo(query.dtype).min",
                    "attention_mask = query.new_zeros(1, 1, *seen.shape).masked_fill(~seen, least)",
                ]
            case s.Compute():
                lines.append(f"output = {call}")
            case _:
                assert_never(step)
    header = f"def {KERNEL_FUNCTION}{call.replace('kernel(', '(kernel, ')}:\n"
    return header + _indent(_text([*lines, "return output"]))


def replicas_function(steps: tuple[s.ReplicaStep, ...] | None) -> str:
    """The function that each gradient goes through under data parallelism."""
    header = f"def {REPLICAS_FUNCTION}(gradient, group):\n"
    if steps is None:
        return header + _indent('raise ValueError("this file has no data parallelism")\n')
    lines = []
    for step in steps:
        match step:
            case s.SumGradients():
                lines.append("gradient = all_reduce(gradient, group)")
            case s.DivideGradients():
                lines.append("gradient = gradient / group.size()")
            case _:
                assert_never(step)
    return header + _indent(_text([*lines, "return gradient"]))


def _unbound(axis: str, stock_call: str, owner: str = "self") -> list[str]:
    """Instances that the plan leaves alone have no group, and run the stock code."""
    return [
        f'group = getattr({owner}, "{axis}_group", None)',
        "if group is None:",
        _indent(f"return {stock_call}"),
    ]


def _computed(result: str, call: str, stand_ins: dict[str, str]) -> list[str]:
    if not stand_ins:
        return [f"{result} = {call}"]
    entries = [f'    "{name}": {value},' for name, value in stand_ins.items()]
    with_line = "with substituted(self, parameters):"
    return ["parameters = {", *entries, "}", with_line, _indent(f"{result} = {call}")]


def _arguments(forward: Callable[..., Any]) -> list[str]:
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    starred = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    arguments = []
    for p in parameters:
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            arguments.append(("*" if p.kind is p.VAR_POSITIONAL else "**") + p.name)
        elif p.kind is p.POSITIONAL_ONLY or (starred and p.kind is not p.KEYWORD_ONLY):
            arguments.append(p.name)
        else:
            arguments.append(f"{p.name}={p.name}")
    return arguments


def _stock_call(forward: Callable[..., Any]) -> str:
    return _call("self._forward_impl", _arguments(forward))


def _call(function: str, arguments: list[str]) -> str:
    line = f"{function}({', '.join(arguments)})"
    if len(line) <= 80:
        return line
    return f"{function}(\n{_indent(_text(f'{argument},' for argument in arguments))})"


def _indent(text: str) -> str:
    return textwrap.indent(text, "    ")


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
