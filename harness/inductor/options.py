"""`torch.compile(model, options=inductor_options())`: our order, with Inductor's kernels."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from schedproof.inductor.private import HOOK, require_hooks
from schedproof.specs.errors import InputError


def inductor_options(
    others: Mapping[str, Any] | None = None,
    /,
    *,
    save: str | os.PathLike[str] | None = None,
    check_passes: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Options for `torch.compile` that overlap each graph, and prove the code that is emitted.

    `others` are further options of Inductor's, and `options` those of the back end "schedproof".
    `save` is a folder to which this rank writes its code, in the order of the calls. With
    `check_passes`, each of Inductor's graph passes that touches communication is checked too.
    """
    if not isinstance(others, Mapping | None):
        raise InputError(f"inductor_options takes a dict of Inductor's options, not {others!r}")
    if not isinstance(save, str | os.PathLike | None):
        raise InputError(f"save must be the path of a folder, not {save!r}")
    if not isinstance(check_passes, bool):
        raise InputError(f"check_passes must be True or False, not {check_passes!r}")
    require_hooks()
    # These import the names that were just looked for.
    from torch._inductor import config

    from schedproof.inductor.hook import OverlapHook
    from schedproof.inductor.patches import install

    given = dict(others or {})
    hook = OverlapHook(
        options,
        earlier=given.get(HOOK, getattr(config, HOOK)),
        save=None if save is None else Path(save).absolute(),
        check_passes=check_passes,
    )
    install()
    return given | {HOOK: hook}
