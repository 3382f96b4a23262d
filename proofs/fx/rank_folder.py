"""Nothing is said of a folder's ranks together if one of them is missing."""

from collections.abc import Callable

from schedproof.specs.claims import PLAN, unknown
from schedproof.specs.fx.rank_folder import RankFolder
from schedproof.specs.report import Report, with_scope
from schedproof.specs.text.prose import counted


def if_whole(
    subject: object, against: object, check: Callable[[], Report], *, same_nodes: bool = True
) -> Report:
    """Either may be a `RankFolder`."""
    claims = [*PLAN] if same_nodes else [*PLAN, "same-values"]
    for side, where in ((subject, ""), (against, "in the baseline, ")):
        if isinstance(side, RankFolder) and side.missing:
            return Report(claims=[unknown(claim, where + side.missing) for claim in claims])
    report = check()
    if not isinstance(subject, RankFolder):
        return report
    whole = f"there is no rank beyond the folder's {counted(len(subject), 'file')}"
    return with_scope(report, whole)
