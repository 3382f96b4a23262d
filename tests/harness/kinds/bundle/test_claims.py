"""How a bundle's claims are put together, with stand-ins for generating and for tracing."""

from dataclasses import replace
from importlib.metadata import version

import msgspec
import pytest

from schedproof.core.inline.bundle import files_of
from schedproof.core.inline.rendering import Rendered
from schedproof.kinds.bundle import check, collectives
from schedproof.proofs.settings import Settings
from schedproof.specs.claims import PLAN
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import Bundle, Metadata, digest
from schedproof.specs.inline.steps import Steps
from schedproof.specs.report import Claim, Finding, Report, ReportWarning, Verdict
from tests.support.plans import codes, verdicts

STEPS = Steps(tp=2, ep=3, cp=5, regions=())
RENDERED = Rendered("m.py", "new\n", "old\n", "stock.m", "1234", "Model", {}, STEPS)
OVERRIDES = {"tp": {"head": "replicated"}}


def part(name, verdict):
    """A report with one of everything, all named after its claim."""
    return Report(
        claims=[Claim(claim=name, verdict=verdict)],
        findings=[Finding(code=name, claim=name, message="")] if verdict == "refuted" else [],
        assumptions=[name],
        scope=(name,),
        warnings=[ReportWarning(code=name, message="")],
    )


@pytest.fixture
def checked(tmp_path, monkeypatch):
    files = files_of(RENDERED)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    metadata = Metadata(
        version=2,
        schedproof=version("schedproof"),
        transformers=version("transformers"),
        model=None,
        overrides=OVERRIDES,
        source_module="stock.m",
        source_hash="1234",
        module="m.py",
        hashes={name: digest(content) for name, content in files.items()},
        steps=STEPS,
        config={},
    )

    def render(config, split_vocabulary=False, **options):
        assert not split_vocabulary
        assert options == {
            "tp": 2,
            "ep": 3,
            "cp": 5,
            "overrides": OVERRIDES,
            "trust_remote_code": False,
        }
        return RENDERED

    def checked(verdict=Verdict.PROVED, against=None, **edits):
        monkeypatch.setattr(check, "check_steps", lambda *_: part("forward", verdict))
        monkeypatch.setattr(check, "check_collectives", lambda *_: part("messages", verdict))
        bundle = Bundle(tmp_path, msgspec.structs.replace(metadata, **edits))
        return check.check_bundle(bundle, against, Settings())

    monkeypatch.setattr(check, "render", render)
    return checked


def test_nothing_of_the_steps_or_the_collectives_is_lost(checked):
    assert verdicts(checked()) == dict.fromkeys(["forward", "files", "messages"], "proved")
    report = checked(Verdict.REFUTED)
    assert verdicts(report) == {"forward": "refuted", "files": "proved", "messages": "refuted"}
    warnings = [warning.code for warning in report.warnings]
    assert codes(report) == report.assumptions == warnings == ["forward", "messages"]
    assert report.scope == ("messages",)
    files = report.claim("files")
    assert (files.engines, files.covered) == (["regeneration"], "2 files, byte for byte")


def test_a_split_vocabulary_is_generated_again_as_one(checked, monkeypatch):
    def render(config, split_vocabulary=False, **options):
        return RENDERED if split_vocabulary else replace(RENDERED, text="whole\n")

    monkeypatch.setattr(check, "render", render)
    assert checked(split_vocabulary=True).verdict == "proved"
    assert checked().verdict == "refuted"


def test_a_baseline_is_noted_as_unused(checked):
    assert (checked().notes, len(checked(against=object()).notes)) == ([], 1)


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("m.py", None, "m.py is missing"),
        ("m.diff", b"", "m.diff is not the generated text"),
        ("torch/__init__.py", b"", "torch/__init__.py is no part of the bundle"),
        ("torch.pyc", b"", "torch.pyc is no part of the bundle"),
        ("torch.so", b"", "torch.so is no part of the bundle"),
        ("__pycache__/m.pyc", b"", None),
        ("notes.txt", b"", None),
    ],
)
def test_a_changed_file_or_stray_code_is_refuted(checked, tmp_path, name, content, fault):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    report = checked()
    assert [finding.message for finding in report.findings] == ([fault] if fault else [])
    assert report.verdict == ("refuted" if fault else "proved")


@pytest.mark.parametrize(
    "edit", [{"module": "n.py"}, {"source_module": "n"}, {"source_hash": "0"}, {"hashes": {}}]
)
def test_edited_metadata_is_refuted_and_nothing_is_traced(checked, edit):
    report = checked(**edit)
    (finding,), (field,) = report.findings, edit
    assert finding.message == f"the metadata's {field} differs"
    assert "schedproof inline" in finding.hint
    reasons = {report.claim(name).reason for name in PLAN}
    assert reasons == {"not checked: it rests on files, which is refuted"}


def test_steps_that_are_not_the_generated_ones_are_refuted(checked, monkeypatch):
    other = replace(RENDERED, steps=msgspec.structs.replace(STEPS, tp=4))
    monkeypatch.setattr(check, "render", lambda *_, **__: other)
    assert checked().findings[0].message == "the metadata's steps differs"


@pytest.mark.parametrize("package", ["transformers", "schedproof"])
def test_another_generator_excuses_a_difference_but_proves_nothing(checked, package):
    assert checked(**{package: "0.0"}).verdict == "proved"
    report = checked(source_hash="0", **{package: "0.0"})
    assert (report.verdict, report.findings) == ("unknown", [])
    assert f"generated with {package} 0.0" in report.claim("files").reason


def test_another_schedproof_excuses_nothing_in_a_version_1_bundle(checked, monkeypatch):
    monkeypatch.setattr(check, "render_version1", check.render)
    assert codes(checked(version=1, schedproof="0.0", source_hash="0")) == ["edited-bundle"]


@pytest.mark.parametrize("excuse", [{"transformers": "0.0"}, {"schedproof": "0.0"}])
@pytest.mark.parametrize(
    ("name", "fault"),
    [("m.py", "does not have its recorded hash"), ("torch.py", "is no part of the bundle")],
)
def test_another_generator_excuses_no_plain_edit(checked, tmp_path, excuse, name, fault):
    (tmp_path / name).write_bytes(b"edited\n")
    (finding,) = checked(source_hash="0", **excuse).findings
    assert (finding.code, finding.message) == ("edited-bundle", f"{name} {fault}")


def test_another_generator_excuses_no_missing_module(checked, tmp_path):
    (tmp_path / "m.py").unlink()
    assert [finding.message for finding in checked(schedproof="0.0").findings] == [
        "m.py is missing"
    ]


def test_a_split_that_no_dry_run_has_checked_is_not_proved(checked, monkeypatch):
    unchecked = replace(RENDERED, unchecked=("tower.attention",))
    monkeypatch.setattr(check, "render_version1", lambda *_, **__: unchecked)
    report = checked(version=1)
    assert verdicts(report) == {"forward": "unknown", "files": "proved", "messages": "proved"}
    assert report.claim("forward").reason.startswith("tower.attention is split, but")


def test_a_bundle_from_another_build_of_transformers_is_not_called_edited(checked, tmp_path):
    (tmp_path / "m.py").write_bytes(b"other\n")
    report = checked(source_hash="0", hashes={"m.py": digest(b"other\n")})
    assert (report.verdict, report.findings) == ("unknown", [])
    assert "from another stock.m than the installed one" in report.claim("files").reason


def test_a_model_that_only_another_transformers_takes_is_unknown(checked, monkeypatch):
    def refusing(*_, **__):
        raise InputError("no such model")

    monkeypatch.setattr(check, "render", refusing)
    report = checked(transformers="0.0")
    assert report.verdict == "unknown"
    assert "with transformers 0.0" in (reason := report.claim("files").reason)
    assert reason.endswith("(no such model)")
    with pytest.raises(InputError, match="no such model"):
        checked()


def traced(monkeypatch, trace, **degrees):
    monkeypatch.setattr(collectives, "trace_ranks", trace)
    monkeypatch.setattr(collectives, "imported", lambda path: path.read_text())
    monkeypatch.setattr(collectives, "trace_pass", lambda module, *_: module)
    monkeypatch.setattr(collectives, "check_graphs", lambda graphs, *_: part(graphs, "refuted"))
    rendered = replace(RENDERED, steps=msgspec.structs.replace(STEPS, **degrees))
    return collectives.check_collectives(rendered, Settings(), False)


def test_every_rank_of_the_generated_text_is_traced_and_checked(monkeypatch):
    report = traced(monkeypatch, lambda build, ranks: f"{ranks} of {build(0)}")
    assert verdicts(report) == {"30 of new\n": "refuted"}
    assert report.assumptions[0].endswith("communicates alike")
    assert "in training mode with clipping, on 3 x 5 tokens" in report.assumptions[1]
    assert report.assumptions[2] == "30 of new\n"
    assert [line.endswith("seeded alike") for line in report.assumptions[3:]] == [True]
    assert report.scope == tuple(report.assumptions[:2])
    assert len(traced(monkeypatch, lambda *_: "messages", tp=1).assumptions) == 3


def test_each_kind_of_fault_is_reported_once_and_others_may_hide_behind_it(monkeypatch):
    faults = [Finding(code=code, claim="messages", message="") for code in "ab"]
    refuted = Claim(claim="messages", verdict=Verdict.REFUTED, exhaustive=True)
    each_pass = Report(claims=[refuted], findings=faults)
    monkeypatch.setattr(collectives, "trace_ranks", lambda *_: [])
    monkeypatch.setattr(collectives, "imported", lambda _: None)
    monkeypatch.setattr(collectives, "check_graphs", lambda *_: each_pass)
    report = collectives.check_collectives(RENDERED, Settings(), False)
    assert [finding.code for finding in report.findings] == ["a", "b"]
    assert not report.claim("messages").exhaustive


@pytest.mark.parametrize(
    ("passes", "verdict", "messages"),
    [
        ("proved proved proved", "proved", []),
        ("proved proved unknown", "unknown", []),
        (
            "unknown refuted refuted",
            "refuted",
            ["in training mode with clipping, on 1 x 4 tokens: "],
        ),
    ],
)
def test_a_claim_is_as_bad_as_in_its_worst_pass(monkeypatch, passes, verdict, messages):
    reports = (part("messages", Verdict(each)) for each in passes.split())
    monkeypatch.setattr(collectives, "trace_ranks", lambda *_: [])
    monkeypatch.setattr(collectives, "imported", lambda _: None)
    monkeypatch.setattr(collectives, "check_graphs", lambda *_: next(reports))
    report = collectives.check_collectives(RENDERED, Settings(), False)
    assert verdicts(report) == {"messages": verdict}
    assert [finding.message for finding in report.findings] == messages
    assert (len(report.warnings), report.claim("messages").exhaustive) == (1, False)


def test_what_is_not_traced_is_unknown(monkeypatch):
    def refusing(build, ranks):
        raise InputError("no such model")

    unknown = dict.fromkeys(PLAN, "unknown")
    assert verdicts(traced(monkeypatch, lambda *_: 1 / 0)) == unknown
    assert verdicts(traced(monkeypatch, refusing, tp=513, ep=1, cp=1)) == unknown
    with pytest.raises(InputError, match="no such model"):
        traced(monkeypatch, refusing, tp=512, ep=1, cp=1)
