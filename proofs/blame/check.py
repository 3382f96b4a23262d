"""`check_plan`, and then the part of the change to blame for each finding."""

from schedproof.proofs.blame import wants_blame
from schedproof.proofs.plan.check import check_plan
from schedproof.proofs.plan.wording import Wording
from schedproof.proofs.settings import Settings
from schedproof.specs.plan import Plan
from schedproof.specs.plan.columns import Ints
from schedproof.specs.report import Report


def check_plan_with_blame(
    plan: Plan,
    *,
    against: Plan | None = None,
    serial: Ints | None = None,
    settings: Settings,
    wording: Wording | None = None,
) -> Report:
    report = check_plan(plan, against=against, serial=serial, settings=settings, wording=wording)
    if against and wants_blame(report, settings):
        from schedproof.proofs.blame.plans import with_plan_blame

        report = with_plan_blame(report, plan, against, settings, serial=serial)
    return report
