"""Reports as JUnit XML: a suite for each file, and a case for the file, each field and each promise."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from covenant_stream.contract.wording import counted, printable
from covenant_stream.engine.quality import BREACHED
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
    classname = _text(f"{report.contract.id}.{report.model}")
    declared = [label for model in report.contract.enforced(report.model) for label, _ in model.root.walk()]
    for label in dict.fromkeys([*declared, *(label for label, _ in report.per_rule)]):
        case = ElementTree.SubElement(suite, "testcase", classname=classname, name=_text(label or "<record>"))
        counts = {rule: count for (other, rule), count in report.per_rule.items() if other == label}
        if not counts:
            continue
        summary = f"{counted(sum(counts.values()), 'violation')}: {', '.join(counts)}"
        if not report.within_budget and label in report.blocking_labels:
            detail = ElementTree.SubElement(case, "failure", message=summary, type=next(iter(counts)))
        else:
            detail = ElementTree.SubElement(case, "system-out")
        messages = [
            violation.as_json(report.model, row)["message"]
            for row, violation in report.samples
            if report.label_of(violation) == label
        ]
        detail.text = "\n".join(map(_text, [summary, *messages]))
    for promise in report.promises:
        case = ElementTree.SubElement(suite, "testcase", classname=classname, name=_text(promise.clause))
        if promise.state == BREACHED:
            ElementTree.SubElement(case, "failure", message=promise.finding, type=promise.term)
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_text, str(report).split("\n")))
