"""RDMA ports that are down, slow, flapping or counting errors."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from infrabench.core.finding import Finding, Severity
from infrabench.core.inventory import Port
from infrabench.judge.evidence import Evidence

_FLAPS = ("link_downed", "link_error_recovery")
_ACTION = "Reseat or replace its cable, and check the switch port."


def _gigabits(rate: float) -> str:
    return f"{rate * 8 / 1e9:g} Gbit/s"


def findings(evidence: Evidence, tolerated: int = 0) -> Iterator[Finding]:
    """Up to `tolerated` new errors on a port only warn, unless its link flapped."""
    run, expected, left_out = (
        evidence.run,
        evidence.criteria.expected,
        evidence.run.plan.management_cards,
    )
    hosts = {node: each.host for node, each in run.inventory.items() if each.host}
    active = Counter(p.name for host in hosts.values() for p in host.ports if p.is_tested(left_out))
    common = {name for name, count in active.items() if 2 * count > len(hosts)}
    rates: dict[tuple[str, str], Counter[float]] = defaultdict(Counter)
    for port in (
        port for host in hosts.values() for port in host.ports if port.is_tested(left_out)
    ):
        rates[port.model, port.layer][port.rate] += 1
    for node, host in hosts.items():
        ports = {port.name: port for port in host.ports if port.card not in left_out}
        later = run.node(node).host_after
        after = {port.name: port for port in later.ports} if later else ports
        problems = [
            (name, "most nodes have it, and this one does not") for name in common - ports.keys()
        ]
        for name, port in ports.items():
            if port.is_tested(left_out):
                counts = rates[port.model, port.layer]
                usual = expected.rdma_rate or max(counts, key=lambda rate: (counts[rate], rate))
                for severity, reason in _active(port, after.get(name), usual, tolerated):
                    yield Finding(
                        node=node, device=name, severity=severity, reason=reason, action=_ACTION
                    )
            elif name in common or (port.layer == "InfiniBand" and port.physical != "Disabled"):
                problems.append((name, f"the port is {port.state} ({port.physical})"))
        for name, reason in problems:
            yield Finding(node=node, device=name, severity="fail", reason=reason, action=_ACTION)
        if (count := sum(p.is_tested(left_out) for p in ports.values())) < (
            expected.rdma_ports or 0
        ):
            reason = f"{count} active RDMA port(s), where {expected.rdma_ports} are expected"
            yield Finding(node=node, severity="fail", reason=reason, action=_ACTION)


def _active(
    port: Port, after: Port | None, usual: float, tolerated: int
) -> Iterator[tuple[Severity, str]]:
    if (rate := min(port.rate, after.rate if after and after.rate else port.rate)) < usual:
        yield "fail", f"the link runs at {_gigabits(rate)} of {_gigabits(usual)}"
    if after is None or after.state != port.state:
        yield "fail", "the port went down during the run"
        return
    grown = {
        n: after.counters[n] - count
        for n, count in port.counters.items()
        if after.counters.get(n, 0) > count
    }
    if grown:
        flapped, counts = grown.keys() & _FLAPS, ", ".join(f"{n} +{c:,}" for n, c in grown.items())
        what = "the link flapped" if flapped else "error counters grew"
        severity: Severity = "fail" if flapped or sum(grown.values()) > tolerated else "warn"
        yield severity, f"{what} during the run ({counts})"
