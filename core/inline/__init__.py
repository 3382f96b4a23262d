"""Writes parallel strategies into a copy of a model's source.

Names are imported on first use, so that the passes need neither torch nor libcst.
"""

from typing import TYPE_CHECKING

from schedproof.core.inline.instances import bind_instances
from schedproof.core.inline.ir import (
    ClassMarkerPatch,
    ClassRemovalPatch,
    ConstructorReplacePatch,
    ForwardBodyPatch,
    ForwardExtractPatch,
    ImportPatch,
    InlinePatchSet,
    InlineRule,
    ModuleSnippetPatch,
)
from schedproof.core.inline.replacement_pass import build_replacement_patches
from schedproof.core.inline.specs import ReplacementSpec, StrategySpec, register_spec, strategy_spec
from schedproof.core.inline.strategy_pass import build_strategy_patches
from schedproof.specs.inline.extra import needing_extra
from schedproof.specs.lazy import Home, exports

if TYPE_CHECKING:
    from schedproof.core.inline.applier import apply_patches
    from schedproof.core.inline.bundle import generate, load
    from schedproof.core.inline.training import clip_grad_norm_
    from schedproof.core.inline.training_whole import full_state_dict
else:
    _attribute, __dir__ = exports(
        __name__,
        apply_patches=Home("core.inline.applier", needs="libcst"),
        clip_grad_norm_=Home("core.inline.training", needs="torch"),
        full_state_dict=Home("core.inline.training_whole", needs="torch"),
        generate=Home("core.inline.bundle", needs="libcst torch transformers yaml"),
        load=Home("core.inline.bundle", needs="libcst torch transformers yaml"),
    )

    def __getattr__(name: str) -> object:
        with needing_extra():
            return _attribute(name)


__all__ = [
    "ClassMarkerPatch",
    "ClassRemovalPatch",
    "ConstructorReplacePatch",
    "ForwardBodyPatch",
    "ForwardExtractPatch",
    "ImportPatch",
    "InlinePatchSet",
    "InlineRule",
    "ModuleSnippetPatch",
    "ReplacementSpec",
    "StrategySpec",
    "apply_patches",
    "bind_instances",
    "build_replacement_patches",
    "build_strategy_patches",
    "clip_grad_norm_",
    "full_state_dict",
    "generate",
    "load",
    "register_spec",
    "strategy_spec",
]
