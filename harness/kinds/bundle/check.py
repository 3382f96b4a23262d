"""Checks a generated bundle: its steps, its files, and the collectives that its text issues.

The bundle is never imported. The module is generated again from the metadata and the installed
transformers, the bytes are compared, and that copy is traced.
"""

from dataclasses import replace
from functools import partial

from schedproof.core.inline.bundle import files_of
from schedproof.core.inline.regions import UNREACHED
from schedproof.core.inline.rendering import Rendered, render
from schedproof.core.inline.version1.rendering import render as render_version1
from schedproof.kinds.bundle.collectives import check_collectives
from schedproof.kinds.bundle.files import check_excused, check_files, other_version
from schedproof.proofs.inline.check import check_steps
from schedproof.proofs.settings import Settings
from schedproof.specs import claims
from schedproof.specs.errors import InputError
from schedproof.specs.inline.bundle import Bundle
from schedproof.specs.io.errors import naming
from schedproof.specs.report import Report


def check_bundle(
    bundle: Bundle, against: Bundle | None, settings: Settings, *, trust_remote_code: bool = False
) -> Report:
    report = check_steps(bundle.metadata.steps, settings)
    settings.progress("generating the module again")
    with naming(bundle.folder):
        trust_remote_code = bundle.metadata.runs_own_code(trusted=trust_remote_code)
        rendered, files = _generated_again(bundle, trust_remote_code)
    if rendered and rendered.unchecked:
        reason = f"{rendered.unchecked[0]} is split, but {UNREACHED}: generate the bundle again"
        report = claims.withdraw(report, ["forward"], reason)
    if rendered and files:
        traced = check_collectives(rendered, settings, trust_remote_code)
    else:
        traced = Report(claims=[claims.skipped(name, files.claim("files")) for name in claims.PLAN])
    report = claims.amend(
        report, [*files.claims, *traced.claims], [*files.findings, *traced.findings]
    )
    return replace(
        report,
        assumptions=[*report.assumptions, *traced.assumptions],
        scope=traced.scope,
        notes=[] if against is None else ["a bundle is checked alone, and not against a baseline"],
        warnings=[*report.warnings, *traced.warnings],
    )


def _generated_again(bundle: Bundle, trust_remote_code: bool) -> tuple[Rendered | None, Report]:
    """The module that the metadata gives, and whether it is the bundle's."""
    metadata, steps = bundle.metadata, bundle.metadata.steps
    today = partial(render, split_vocabulary=metadata.split_vocabulary)
    try:
        rendered = (render_version1 if metadata.version == 1 else today)(
            metadata.config,
            tp=steps.tp,
            ep=steps.ep,
            cp=steps.cp,
            overrides=metadata.overrides,
            trust_remote_code=trust_remote_code,
        )
    except InputError as error:  # Another version may have taken a model that this one refuses.
        if not (reason := other_version(metadata)):
            raise
        return None, check_excused(bundle, f"{reason} ({error})")
    fields = {
        "steps": rendered.steps,
        "module": rendered.file_name,
        "source_module": rendered.source_module,
        "source_hash": rendered.source_hash,
    }
    return rendered, check_files(bundle, files_of(rendered), fields)
