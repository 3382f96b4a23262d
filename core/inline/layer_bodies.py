"""Python text from a single layer's steps: a subclass of torch's own, which `parallelize` sets."""

import textwrap
from typing import assert_never

from schedproof.specs.inline import steps as s

CLASSES = {
    "outputs": "LinearSplitByOutputs",
    "inputs": "LinearSplitByInputs",
    "rows": "EmbeddingSplitByRows",
    "features": "EmbeddingSplitByFeatures",
}
_PLACE = "self.num_embeddings, group.rank(), group.size()"


def layer_class(region: s.LayerRegion) -> str:
    linear = region.split in ("outputs", "inputs")
    lines = ["group = self.tp_group"]
    ids, padding = "input", "self.padding_idx"
    for step in region.steps:
        match step:
            case s.SumInputGradient():
                lines.append("input = SumBackward.apply(input, group)")
            case s.SplitInput():
                lines.append("input = SplitFeatures.apply(input, group)")
            case s.LocalIds():
                ids = "ids"
                lines.append(f"ids = local_row(input, {_PLACE})")
            case s.LocalPadding():
                padding = "padding"
                lines += [
                    "padding = self.padding_idx",
                    "if padding is not None:",
                    f"    place = {_PLACE}",
                    "    padding = None if foreign_row(padding, *place) else "
                    "local_row(padding, *place)",
                ]
            case s.Compute() if linear:
                bias = ", self.bias" if region.split == "outputs" else ""
                lines.append(f"output = torch.nn.functional.linear(input, self.weight{bias})")
            case s.Compute():
                call = f"torch.nn.functional.embedding({ids}, self.weight, {padding})"
                lines.append(f"output = {call}")
            case s.MaskOutput():
                lines += [
                    f"foreign = foreign_row(input, {_PLACE})",
                    "output = output.masked_fill(foreign.unsqueeze(-1), 0)",
                ]
            case s.GatherOutput():
                lines.append("output = GatherFeatures.apply(output, group)")
            case s.SumOutput():
                lines.append("output = SumForward.apply(output, group)")
            case s.AddBias():
                lines += [
                    "if self.bias is not None:",
                    "    output = output + self.bias.to(output.dtype)",
                ]
            case _:
                assert_never(step)
    return (
        f"class {CLASSES[region.split]}(torch.nn.{'Linear' if linear else 'Embedding'}):\n"
        f'    """Holds this rank\'s {region.split}. Its input and its output are whole."""\n\n'
        "    def forward(self, input):\n"
        + textwrap.indent("\n".join([*lines, "return output\n"]), " " * 8)
    )
