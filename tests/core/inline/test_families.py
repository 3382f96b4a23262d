"""Every causal-LM family with a plan matches the stock model, or is refused by name."""

import pytest
import torch.distributed as dist
import transformers
from transformers import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from schedproof.specs.errors import InputError
from tests.support.gloo import on_gloo
from tests.support.inline import compare, matches, render_tiny


def families(axis):
    plan = f"base_model_{'ep' if axis == 'ep' else 'tp'}_plan"
    names = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    return [name for name in names if getattr(CONFIG_MAPPING[name], plan, None)]


def outcomes(rank, axis, names):
    """Each family's errors, or the text of its refusal. The two ranks share the rendering."""
    mine = {}
    for name in names[rank::2]:
        try:
            mine[name] = render_tiny(name, **{axis: 2})
        except InputError as error:
            mine[name] = str(error)
    both = [None, None]
    dist.all_gather_object(both, mine)
    found = sorted((both[0] | both[1]).items())
    return {name: each if isinstance(each, str) else compare(each) for name, each in found}


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("axis", "documented"), [("tp", (110, 121)), ("ep", (57, 62)), ("cp", (64, 121))]
)
def test_no_family_is_silently_wrong(axis, documented):
    for found in on_gloo(outcomes, 2, axis, families(axis), timeout=3600):
        ran = {name: each for name, each in found.items() if not isinstance(each, str)}
        assert {name: errors for name, errors in ran.items() if not matches(errors)} == {}
        assert axis == "cp" or [name for name in ran if not ran[name]["split"]] == []
        assert len(ran) >= 20
        assert transformers.__version__ != "5.27.1" or (len(ran), len(found)) == documented
    print(f"{axis}: {len(ran)} of {len(found)} families match; the rest are refused")
