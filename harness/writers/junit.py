"""JUnit XML: a test case for each schedule. An unknown one fails, since a skip would look green."""

from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

from schedproof.proofs.passing import passes
from schedproof.specs.report import Report, claim_rows
from schedproof.specs.text.prose import clipped, printable
from schedproof.specs.text.style import LONGEST_LINE, Style
from schedproof.writers.annotations import annotations, finding_lines, where_lines
from schedproof.writers.results import SourceResult


def write(results: Sequence[SourceResult], notes: Sequence[str], *, strict: bool) -> str:
    errors = sum(not isinstance(result, Report) for result in results)
    failures = sum(
        isinstance(result, Report) and not passes(result, strict=strict) for result in results
    )
    totals = {"tests": str(len(results)), "failures": str(failures), "errors": str(errors)}
    root = ElementTree.Element("testsuites", totals, name="schedproof")
    suite = ElementTree.SubElement(root, "testsuite", totals, name="schedproof")
    for result in results:
        name = printable(result.source)
        case = ElementTree.SubElement(suite, "testcase", classname="schedproof", name=name)
        if isinstance(result, Report) and passes(result, strict=strict):
            ElementTree.SubElement(case, "system-out").text = _body(result)
            continue
        code, message = str(result.verdict), str(result.verdict)
        if first := next((each for each in annotations(result, strict=strict) if each.fails), None):
            file, line = first.locations[0]
            code, message = first.code, f"{printable(file)}:{line}: {first.text.splitlines()[0]}"
        tag, text = ("failure", _body(result)) if isinstance(result, Report) else ("error", message)
        ElementTree.SubElement(case, tag, type=code, message=message).text = text
    if notes:
        ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, notes))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def _body(report: Report) -> str:
    """Programs read this text, so it keeps its layout whatever the terminal's report looks like."""
    lines = [line for finding in report.findings for line in ("", *finding_lines(finding))]
    for warning in report.warnings:
        lines += ["", f"  warning: {warning.code}: {warning.message}", *where_lines(warning.where)]
    remarks = [f"  note: {note}" for note in report.notes]
    remarks += [f"  assumes: {assumption}" for assumption in report.assumptions]
    lines += ["", *remarks] if lines and remarks else remarks
    source = f"{printable(clipped(report.source, LONGEST_LINE))}: " if report.source else ""
    style = Style()
    # Beside its advice, a reason would be cut short.
    report = replace(report, claims=[replace(claim, advice="") for claim in report.claims])
    return "\n".join([source + report.verdict, *claim_rows(report, style), *style.rows(lines)])
