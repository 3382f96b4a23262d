"""A megakernel's runtime configs, one for each rank, and folders of their images."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from schedproof.kinds.formats import FolderFormat, has_suffix
from schedproof.kinds.kind import LoweredKind, parts_of
from schedproof.kinds.options import Given, Switch
from schedproof.specs.io.errors import naming
from schedproof.specs.io.files import read_bytes

if TYPE_CHECKING:
    from schedproof.proofs.settings import Settings
    from schedproof.specs.megakernel.config import RuntimeConfigC
    from schedproof.specs.megakernel.image_folder import ImageFolder
    from schedproof.specs.megakernel.live import AnyConfig
    from schedproof.specs.plan import Plan
    from schedproof.specs.report import Report

REUSE_BUFFERS = Switch("reuse_buffers", False, "In MoE backward images, dX is the receive buffer.")


class ConfigKind(LoweredKind["Iterable[AnyConfig]"]):
    name = "runtime config"
    if_unknown = (
        "no option changes this; see that these are the configs of every rank, as their planner "
        "wrote them"
    )
    objects = "a RuntimeConfigC or a list with one for each rank"
    options = (REUSE_BUFFERS,)

    def recognise(self, value: object) -> Iterable[AnyConfig] | None:
        from schedproof.specs.megakernel.image_folder import ImageFolder
        from schedproof.specs.megakernel.live import is_config

        if isinstance(value, ImageFolder):
            return value
        ranks = parts_of(value)
        return cast("list[AnyConfig]", ranks) if ranks and all(map(is_config, ranks)) else None

    def check(
        self,
        subject: Iterable[AnyConfig],
        against: Iterable[AnyConfig] | None,
        settings: Settings,
        given: Given,
    ) -> Report:
        from schedproof.proofs.megakernel.check import check_configs
        from schedproof.specs.megakernel.image_folder import ImageFolder

        reuse = REUSE_BUFFERS.of(given)
        with naming("the baseline"):
            baseline = None if against is None else _ours(against)
        if not isinstance(subject, ImageFolder):
            return check_configs(_ours(subject), baseline, settings, reuse_buffers=reuse)
        with naming(subject.files[0].parent):  # images are read only as they are checked
            return check_configs(subject, baseline, settings, reuse_buffers=reuse)

    def lower(self, schedule: Iterable[AnyConfig], given: Given) -> Plan:
        from schedproof.specs.megakernel.lowering import lower
        from schedproof.specs.megakernel.reading import Undeclared
        from schedproof.specs.megakernel.undeclared.lowering import lower_ranks
        from schedproof.specs.megakernel.undeclared.reading import read_ranks

        configs = _ours(schedule)
        try:
            return lower(configs, reuse_buffers=REUSE_BUFFERS.of(given)).plan
        except Undeclared:
            return lower_ranks(read_ranks(configs))

    def copy(self, schedule: Iterable[AnyConfig]) -> list[AnyConfig]:
        from schedproof.specs.megakernel.live import copied

        return [copied(config) for config in schedule]


def _ours(configs: Iterable[AnyConfig]) -> Iterable[RuntimeConfigC]:
    from schedproof.specs.megakernel.image_folder import ImageFolder
    from schedproof.specs.megakernel.live import view

    if isinstance(configs, ImageFolder):
        return configs
    views = []
    for rank, config in enumerate(configs):
        with naming(f"rank {rank}"):
            views.append(view(config))
    return views


class ImagesFolder(FolderFormat):
    """An image has no magic number, so its name must tell."""

    contents = "rank images"
    note_for_file = "an image is checked together with the others in its folder"

    def marks(self, file: Path) -> bool:
        if not has_suffix(file, ".bin"):
            return False
        from schedproof.specs.megakernel.image_folder import is_image

        return is_image(file)

    def read(self, folder: Path, max_bytes: int) -> ImageFolder:
        from schedproof.specs.megakernel.image_folder import ImageFolder

        return ImageFolder.at(folder, max_bytes=max_bytes)

    def read_rank(self, file: Path, max_bytes: int) -> RuntimeConfigC | None:
        if not has_suffix(file, ".bin"):
            return None
        from schedproof.specs.megakernel.image import decode_image

        return decode_image(read_bytes(file, max_bytes=max_bytes))

    def misnamed(self, file: Path) -> str | None:
        if not has_suffix(file, ".bin"):
            return None
        from schedproof.specs.megakernel.image_folder import image_name

        return f"an image is known by its name, which must be {image_name('<r>')}"
