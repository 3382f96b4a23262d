"""The options of a gate that belong to no one kind of schedule."""

from typing import get_args

from schedproof.acceptance import Acceptance
from schedproof.kinds.options import Choice, Count, OnePath, Option, Paths, Seconds, Switch
from schedproof.proofs.settings import Engine
from schedproof.specs.io.files import MAX_BYTES

PATHS = Paths("paths", (), "The files and folders to check.")
AGAINST = OnePath(
    "against", None, "The schedule, or folder, before the reorder.", metavar="BASELINE"
)
ENGINE: Choice[Engine] = Choice(
    "engine",
    "auto",
    "Which checker decides. The default, auto, runs graph, and z3 too on small schedules.",
    names=lambda: get_args(Engine),
)
TIMEOUT = Seconds(
    "timeout", None, "How long each engine may take over one schedule.", metavar="SECONDS"
)
SIZE_LIMIT = Count("max_bytes", MAX_BYTES, "The largest file to read. The default is 1 GiB.")
STRICT = Switch("strict", False, "Fail on a warning too.")
#: A key of the project, with no flag.
ACCEPT: Option[tuple[Acceptance, ...]] = Option("accept", ())
JOBS = Count("jobs", 1, "How many schedules to check at once.")
#: Each has a module of its name in `writers`.
REPORT_FORMAT = Choice(
    "format",
    "text",
    "The report's format.",
    names=lambda: ("text", "json", "sarif", "junit", "github"),
)

COMMON = (PATHS, AGAINST, ENGINE, TIMEOUT, SIZE_LIMIT, STRICT, JOBS, REPORT_FORMAT)
