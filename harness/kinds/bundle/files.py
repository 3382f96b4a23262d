"""The claim `files`: a bundle is, byte for byte, what its metadata generates."""

from collections.abc import Collection, Mapping
from importlib.metadata import version

from schedproof.specs.claims import unknown
from schedproof.specs.inline.bundle import VERSION, Bundle, Metadata, digest
from schedproof.specs.report import Claim, Finding, Report, Verdict
from schedproof.specs.text.prose import counted

_IMPORTABLE = (".py", ".pyc", ".so")


def check_files(bundle: Bundle, files: Mapping[str, bytes], fields: Mapping[str, object]) -> Report:
    """`files` and the metadata's `fields` are what came of generating the bundle again."""
    faults = _differences(bundle, files, fields)
    metadata = bundle.metadata
    reason = other_version(metadata) or _other_source(metadata, files, fields["source_hash"])
    if faults and reason:
        return check_excused(bundle, reason)
    return _judged(bundle, files, faults)


def check_excused(bundle: Bundle, reason: str) -> Report:
    """What another generator wrote cannot be proved, but it still has to fit its own hashes."""
    module = bundle.metadata.module
    text = bundle.file(module)
    faults = []
    if text is None:
        faults.append(f"{module} is missing")
    elif digest(text) != bundle.metadata.hashes.get(module):
        faults.append(f"{module} does not have its recorded hash")
    report = _judged(bundle, [module], faults)
    return report if report.findings else Report(claims=[unknown("files", reason)])


def _judged(bundle: Bundle, files: Collection[str], faults: list[str]) -> Report:
    stray = (name for name in _code_in(bundle) if name not in files)
    faults = [*faults, *(f"{name} is no part of the bundle" for name in stray)]
    claim = Claim(
        claim="files",
        verdict=Verdict.REFUTED if faults else Verdict.PROVED,
        engines=["regeneration"],
        covered=f"{counted(len(files), 'file')}, byte for byte",
    )
    hint = "generate the bundle again with `schedproof inline`"
    finding = Finding(code="edited-bundle", claim="files", message="; ".join(faults), hint=hint)
    return Report(claims=[claim], findings=[finding] if faults else [])


def _differences(
    bundle: Bundle, files: Mapping[str, bytes], fields: Mapping[str, object]
) -> list[str]:
    faults = []
    for name, content in files.items():
        found = bundle.file(name)
        if found is None:
            faults.append(f"{name} is missing")
        elif found != content:
            faults.append(f"{name} is not the generated text")
    hashes = {name: digest(content) for name, content in files.items()}
    for field, value in {**fields, "hashes": hashes}.items():
        if getattr(bundle.metadata, field) != value:
            faults.append(f"the metadata's {field} differs")
    return faults


def other_version(metadata: Metadata) -> str | None:
    """Why a difference need not be an edit, if the generator itself has changed."""
    made = {"transformers": metadata.transformers}
    if metadata.version == VERSION:  # The generators of earlier versions are kept as they were.
        made["schedproof"] = metadata.schedproof
    for package, then in made.items():
        if then != version(package):
            return (
                f"it was generated with {package} {then}, and {version(package)} generates "
                "something else: install that version, or generate it again"
            )
    return None


def _other_source(
    metadata: Metadata, files: Mapping[str, bytes], source_hash: object
) -> str | None:
    """Two builds of transformers, such as two commits, may have the same version number."""
    recorded = metadata.source_hash, metadata.hashes.get(metadata.module)
    if source_hash in recorded or digest(files.get(metadata.module, b"")) in recorded:
        return None
    return (
        f"it was generated from another {metadata.source_module} than the installed one, with "
        f"transformers {metadata.transformers}: install that source, or generate it again"
    )


def _code_in(bundle: Bundle) -> list[str]:
    """All that the generated module could import from its folder in place of a library."""
    code = (path for path in bundle.folder.rglob("*") if path.suffix in _IMPORTABLE)
    return sorted(str(p.relative_to(bundle.folder)) for p in code if p.parent.name != "__pycache__")
