"""Each node's state under each health check."""

from dataclasses import dataclass

from infrabench.core.certificate import Certificate
from infrabench.core.criteria import HEALTH_CHECKS
from infrabench.core.hostlist import fold

MAX_ROWS = 64  # of the table; beyond that many nodes it lists only those with findings


@dataclass(frozen=True)
class HeatMap:
    states: dict[str, dict[str, str]]  # by node, then check
    listed: list[str]
    groups: dict[str, dict[str, str]]  # by check, then state: a host list


def heat_map(certificate: Certificate) -> HeatMap | None:
    nodes = certificate.plan.nodes
    if len(nodes) < 2:
        return None
    idle = {check.id for check in certificate.checks if check.status == "not_applicable"}
    clean = {check: "not_applicable" if check in idle else "pass" for check in HEALTH_CHECKS}
    found: dict[str, dict[str, str]] = {}
    for finding in certificate.findings:  # worst first
        found.setdefault(finding.node, {}).setdefault(finding.check, finding.severity)
    untested = dict.fromkeys(HEALTH_CHECKS, "not_applicable")
    states = {}
    for node in nodes:  # Where tests are missing, a check with no finding has shown nothing.
        gaps = found.get(node, {}).get("coverage") == "incomplete"
        states[node] = (untested if gaps else clean) | found.get(node, {})
    groups = {
        check: {
            state: fold(names)
            for state in ("fail", "incomplete", "warn")
            if (names := [node for node in found if node and found[node].get(check) == state])
        }
        for check in HEALTH_CHECKS
    }
    listed = nodes if len(nodes) <= MAX_ROWS else [node for node in found if node in states]
    return HeatMap(states, listed[:MAX_ROWS], groups)
