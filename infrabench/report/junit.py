"""A certificate as JUnit XML: one test for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from infrabench.core.certificate import Certificate
from infrabench.report.rows import printable

_TAGS = {"fail": "failure", "incomplete": "error", "not_applicable": "skipped"}


def render_junit(certificate: Certificate) -> bytes:
    suite = Element("testsuite", name="infrabench", timestamp=certificate.started.isoformat())
    for check in certificate.checks:
        case = SubElement(suite, "testcase", classname="infrabench", name=check.id)
        reason = printable(check.reason)
        if not check.gating:
            SubElement(case, "skipped", message=f"does not gate ({check.status}): {reason}")
        elif check.status == "pass":
            SubElement(case, "system-out").text = reason
        else:
            SubElement(case, _TAGS[check.status], message=reason).text = "\n".join(
                printable(f"{finding.sentence} {finding.action}")
                for finding in certificate.findings
                if finding.check == check.id
            )
    suite.set("tests", str(len(certificate.checks)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))
