"""Reports as JUnit XML: a suite for each file, and a case for the file, each field and each promise."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from covenant_stream.contract.model import EVERY_MODEL
from covenant_stream.contract.wording import counted, printable
from covenant_stream.engine.report import Report

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def junit_xml(reports: Sequence[Report]) -> bytes:
    root = ElementTree.Element("testsuites", name="covenant check")
    for report in reports:
        _add_suite(root, report)
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
        element.set("errors", "0")
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))


def _add_suite(root: ElementTree.Element, report: Report) -> None:
    suite = ElementTree.SubElement(root, "testsuite", name=_text(report.source))

    def add_case(model: str | None, name: str) -> ElementTree.Element:
        classname = _text(f"{report.contract.id}.{model or report.model}")
        return ElementTree.SubElement(suite, "testcase", classname=classname, name=_text(name))

    cases: dict[tuple[str | None, str], dict[str, int]] = {
        (each.name if report.model == EVERY_MODEL else None, label): {}
        for each in report.contract.enforced(report.model)
        for label, _ in each.root.walk()
    }
    for (model, label, rule), count in report.counts.items():
        cases.setdefault((model, label), {})[rule] = count
    for (model, label), counts in cases.items():
        case = add_case(model, label or "<record>")
        if not counts:
            continue
        summary = f"{counted(sum(counts.values()), 'violation')}: {', '.join(counts)}"
        if not report.within_budget and (model, label) in report.blocking_in_models:
            detail = ElementTree.SubElement(case, "failure", message=summary, type=next(iter(counts)))
        else:
            detail = ElementTree.SubElement(case, "system-out")
        messages = [
            violation.as_json(report.model, row)["message"]
            for row, violation in report.samples
            if (violation.model, report.label_of(violation)) == (model, label)
        ]
        detail.text = "\n".join(map(_text, [summary, *messages]))
    for promise in report.promises:
        case = add_case(promise.model, promise.clause)
        if promise.fails:
            ElementTree.SubElement(case, "failure", message=promise.finding, type=promise.term)
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_text, str(report).split("\n")))
