"""The bundles that `schedproof inline` generates."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from schedproof.kinds.formats import FolderFormat
from schedproof.kinds.kind import Kind
from schedproof.kinds.options import Given, Switch

if TYPE_CHECKING:
    from schedproof.proofs.settings import Settings
    from schedproof.specs.inline.bundle import Bundle
    from schedproof.specs.report import Report

#: It has no key, since a repository must not be able to ask that its own code be run.
TRUST_REMOTE_CODE = Switch(
    "trust_remote_code", False, "Run code from a model's own repository.", in_project=False
)


class BundleKind(Kind["Bundle"]):
    name = "bundle"
    options = (TRUST_REMOTE_CODE,)

    def recognise(self, value: object) -> Bundle | None:
        from schedproof.specs.inline.bundle import Bundle

        return value if isinstance(value, Bundle) else None

    def check(
        self, subject: Bundle, against: Bundle | None, settings: Settings, given: Given
    ) -> Report:
        from schedproof.specs.inline.extra import needing_extra

        with needing_extra():
            from schedproof.kinds.bundle.check import check_bundle
        trusted = TRUST_REMOTE_CODE.of(given)
        return check_bundle(subject, against, settings, trust_remote_code=trusted)


class BundleFolder(FolderFormat):
    contents = "a bundle"
    has_timeline = False
    takes_baseline = False

    def marks(self, file: Path) -> bool:
        from schedproof.specs.inline.bundle import METADATA

        return file.name == METADATA

    def absorbs(self, file: Path) -> bool:
        return self.marks(file) or file.suffix in (".py", ".diff")

    def read(self, folder: Path, max_bytes: int) -> Bundle:
        from schedproof.specs.inline.bundle import read_bundle

        return read_bundle(folder, max_bytes=max_bytes)
