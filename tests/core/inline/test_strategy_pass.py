import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedproof.core.inline import (
    ImportPatch,
    InlineRule,
    ModuleSnippetPatch,
    ReplacementSpec,
    StrategySpec,
    apply_patches,
    bind_instances,
    build_replacement_patches,
    build_strategy_patches,
    register_spec,
    strategy_spec,
)
from schedproof.core.inline.specs import using_specs
from tests.support.limits import sampled_examples

SOURCE = """\
from torch import nn


class Norm(nn.Module):
    pass


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = Norm()

    def forward(self, x):
        return [x]
"""
SHARED = ModuleSnippetPatch("def shared():\n    return 1\n")


def wrapping(mark, **options):
    body = f"return [{mark!r}, *self._forward_impl(x)]"
    own = ModuleSnippetPatch(f"{mark.upper()} = 1")
    imports = (ImportPatch("os", (), raw="import os"),)
    return StrategySpec(
        mark, imports, "Block", body_template=body, snippets=(SHARED, own), **options
    )


SPECS = {
    "tp": wrapping("tp"),
    "cp": wrapping("cp", depth=1),
    "ep": wrapping("ep"),
    "tp again": StrategySpec("tp", (), "Block", body_template=wrapping("tp").body_template + "\n"),
    "options": StrategySpec("o", (), "Block", body_template="return self._forward_options"),
    "imports": StrategySpec("i", (ImportPatch("math", ("pi",)),), snippets=(SHARED,)),
    "identity": ReplacementSpec("Norm", "nn.Identity", ()),
}


def rule(target, path="0", **more):
    return InlineRule((path,), local_compute_target=target, **more)


def generated(*rules):
    with using_specs(SPECS):
        patches = build_replacement_patches(rules) + build_strategy_patches(rules)
    return apply_patches(SOURCE, patches)


def blocks(*rules):
    scope = {}
    exec(generated(*rules), scope)
    model = scope["nn"].Sequential(scope["Block"](), scope["Block"]())
    bind_instances(model)
    return model


def test_one_name_in_both_slots_is_looked_up_in_both_roles():
    register_spec("tests.both", SPECS["tp"], inner_wrapper=False)
    register_spec("tests.both", SPECS["imports"], inner_wrapper=True)
    patches = build_strategy_patches((rule("tests.both", inner_wrapper_target="tests.both"),))
    assert len(patches.forward_extracts) == 1
    assert ImportPatch("math", ("pi",)) in patches.imports


def test_a_spec_for_one_model_type_is_not_anothers():
    register_spec("tests.typed", SPECS["tp"], model_type="llama")
    assert strategy_spec("tests.typed", "llama") is SPECS["tp"]
    assert strategy_spec("tests.typed", "gpt2") is None


def test_unknown_targets_are_all_named():
    with pytest.raises(ValueError, match=r"registered for a .*, b "):
        generated(rule("b"), rule("tp"), rule("a"))


def test_only_the_matched_instances_change():
    assert [block(0) for block in blocks(rule("tp", "1"))] == [[0], ["tp", 0]]
    with pytest.raises(ValueError, match="matches no module"):
        generated(InlineRule((), local_compute_target="tp"))


def test_each_instance_keeps_its_own_options():
    model = blocks(rule("options", "0", options={"k": 1}), rule("options", "1", options={"k": 2}))
    assert [block(0) for block in model] == [{"k": 1}, {"k": 2}]
    with pytest.raises(ValueError, match="different options"):
        generated(rule("options", options={"k": 1}), rule("options", options={"k": 2}))


def test_two_strategies_on_one_method_nest_by_depth():
    assert blocks(rule("cp"), rule("tp"))[0](0) == ["tp", "cp", 0]


def test_bodies_conflict_by_syntax_and_the_error_names_both():
    assert blocks(rule("tp"), rule("tp again"))[0](0) == ["tp", 0]
    with pytest.raises(
        ValueError, match=r"^Conflicting inline strategies for Block.forward: ep and tp"
    ):
        generated(rule("tp"), rule("ep"))


def test_a_replacement_swaps_the_constructor_and_drops_the_unused_class():
    text = generated(InlineRule(("0.norm",), replace_target="identity"))
    assert "self.norm = nn.Identity()" in text
    assert "class Norm" not in text


rules = st.lists(
    st.builds(rule, st.sampled_from(["tp", "cp", "imports"]), st.sampled_from("01"))
    | st.just(InlineRule(("0.norm",), replace_target="identity")),
    min_size=1,
    max_size=5,
)


@given(rules, st.data())
def test_the_bytes_do_not_depend_on_the_order_or_repetition_of_rules(drawn, data):
    repeated = drawn + data.draw(st.lists(st.sampled_from(drawn), max_size=3))
    assert generated(*data.draw(st.permutations(repeated))) == generated(*drawn)


@sampled_examples(every=3)
@given(rules)
def test_every_snippet_appears_once_and_no_rule_is_dropped(drawn):
    text, model = generated(*drawn), blocks(*drawn)
    used = {(each.local_compute_target, each.match[0]) for each in drawn}
    targets = {target for target, _ in used}
    assert text.count("def shared") == bool(targets - {None})
    assert (text.count("TP = 1"), text.count("CP = 1")) == ("tp" in targets, "cp" in targets)
    assert text.count("import os") == bool(targets & {"tp", "cp"})
    assert ("import pi" in text, "Identity" in text) == ("imports" in targets, None in targets)
    for path, block in model.named_children():
        assert block(0) == [*(mark for mark in ("tp", "cp") if (mark, path) in used), 0]
