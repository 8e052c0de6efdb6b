"""Faults that the driver reports: memory errors, throttling, weak links and Xids."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise

from infrabench.core.accelerators import accelerator
from infrabench.core.finding import Finding, Severity
from infrabench.core.inventory import Gpu
from infrabench.core.records import Trace
from infrabench.core.units import FLOPS, WATTS, show
from infrabench.core.xids import class_of, describe_xids
from infrabench.judge.evidence import Evidence

Problem = tuple[Severity, str, str]

_HARDWARE_SLOWDOWN, _SOFTWARE_THERMAL, _HARDWARE_THERMAL, _POWER_BRAKE = 0x8, 0x20, 0x40, 0x80
_FABRIC_READY = 3
_COOLING = "Check the airflow, heat sink and coolant."
_RESET = "Drain the node and reset the GPU; if it returns, have the GPU replaced."
_RESEAT = "Reseat the card, and check its riser and the slot's BIOS settings."
_SUPPLY = "Check the power supplies and cables."
_LIMIT = "Restore it, or set expect.gpu_power_limit if it was agreed."
_BASEBOARD = "Reset the GPUs; if links stay down, have the baseboard inspected."
_COMPUTE = ("gemm.", "memory.", "decode.")
# The readings that each remedy's fault slows down.
EXPLAINS = {
    _COOLING: _COMPUTE,
    _SUPPLY: _COMPUTE,
    _LIMIT: _COMPUTE,
    _RESEAT: ("transfer.",),
    _BASEBOARD: ("transfer.p2p", "collective."),
}
PERSISTENT_SHARE = 0.25  # of a burn's samples
MAX_NEW_CORRECTED_ERRORS = 10
MAX_NEW_LINK_ERRORS = 80  # outside a burn-in; as DCGM allows for PCIe
MAX_REMAPPED_ROWS = 10
DRIFT_LEAST_SECONDS, DRIFT_WARN, DRIFT_FAIL = 60, 0.05, 0.10


def findings(evidence: Evidence) -> Iterator[Finding]:
    for node in evidence.run.plan.nodes:
        inventory = evidence.run.node(node)
        before = inventory.driver.gpus if inventory.driver else []
        later = inventory.driver_after
        after = {gpu.index: gpu for gpu in later.gpus} if later else {}
        for gpu in before:
            traces = evidence.traces.get((node, gpu.name), [])
            latest = after.get(gpu.index, gpu)
            problems = chain(
                _driver(gpu, after.get(gpu.index), reread=later is not None),
                _memory(gpu, latest),
                _throttling(gpu, traces),
                _pcie(gpu, traces),
                _link_errors(gpu, latest, strict=evidence.run.plan.level == "burn-in"),
                _power(gpu, evidence.criteria.expected.gpu_power_limit),
                _nvlink(latest) if len(before) > 1 else (),
            )
            for severity, reason, action in problems:
                yield Finding(
                    node=node, device=gpu.name, severity=severity, reason=reason, action=action
                )
    xids = defaultdict(set)
    for xid in evidence.run.xids:
        xids[xid.node, xid.device].add(xid.code)
    for (node, device), codes in xids.items():
        if (kind := class_of(codes, evidence.criteria.xids)) != "ignore":
            yield Finding(
                node=node,
                device=device,
                severity="fail" if kind == "hardware" else "warn",
                reason=describe_xids(sorted(codes)),
                action=_RESET
                if kind == "hardware"
                else "Usually a program's fault; see if it returns.",
            )
    for traces in evidence.traces.values():
        for trace in traces:
            yield from _drift(trace)


def _driver(gpu: Gpu, after: Gpu | None, *, reread: bool) -> Iterator[Problem]:
    if errors := gpu.errors or (after.errors if after else []):
        yield "fail", f"the driver cannot read it ({errors[0]})", _RESET
    elif reread and (after is None or after.uuid != gpu.uuid):
        yield "fail", "it vanished during the run", _RESET
    if action := (after or gpu).recovery_action:
        yield "fail", f"the driver asks for recovery action {action}", _RESET
    unread = {
        "ECC": gpu.ecc,
        "throttling": gpu.clock_events,
        "power": gpu.power_limit,
        "PCIe": gpu.max_pcie_width,
    }
    if not errors and (names := [name for name, value in unread.items() if value is None]):
        severity: Severity = (
            "incomplete" if gpu.ecc is None and gpu.clock_events is None else "warn"
        )
        yield severity, f"the driver does not report {', '.join(names)}", "Check that on the host."
    if gpu.mig:
        yield "incomplete", "MIG is on, so the whole GPU cannot be measured", "Turn MIG off."


def _memory(before: Gpu, after: Gpu) -> Iterator[Problem]:
    if after.uncorrected_errors:
        yield "fail", f"{after.uncorrected_errors} uncorrectable ECC error(s)", _RESET
    if (new := (after.corrected_errors or 0) - (before.corrected_errors or 0)) > 0:
        severity: Severity = "fail" if new > MAX_NEW_CORRECTED_ERRORS else "warn"
        yield severity, f"{new} corrected ECC error(s) during the run", _RESET
    if after.remap_failed:
        yield "fail", "row remapping failed: no spare rows are left", "Have the GPU replaced."
    elif after.remap_pending or after.retirement_pending:
        yield "fail", "bad memory is waiting to be remapped", _RESET
    remapped = (after.remapped_correctable or 0) + (after.remapped_uncorrectable or 0)
    if after.remapped_uncorrectable or remapped > MAX_REMAPPED_ROWS:
        yield "warn", f"{remapped} memory row(s) remapped in its life", "Raise it with the vendor."
    if after.ecc is False:
        yield "warn", "ECC is off", "Turn it on with nvidia-smi -e 1 and reset the GPU."


def _throttling(gpu: Gpu, traces: list[Trace]) -> Iterator[Problem]:
    """A power cap under load is normal, and is not looked at."""
    samples = [gpu.clock_events or 0, *(int(v) for t in traces for v in t.values("clock_events"))]

    def count(bit: int) -> int:
        return sum(bool(sample & bit) for sample in samples)

    if count(_POWER_BRAKE):
        yield "fail", "the power brake slowed it", _SUPPLY
    elif count(_HARDWARE_THERMAL):
        yield "fail", "hardware thermal slowdown", _COOLING
    elif slowdowns := count(_HARDWARE_SLOWDOWN):
        # The bit is also set for an instant while clocks change.
        yield "fail" if slowdowns > 1 else "warn", "hardware slowdown", "Check power and cooling."
    elif count(_SOFTWARE_THERMAL):
        burn = [int(v) for t in traces if t.step == "burn" for v in t.values("clock_events")]
        share = sum(bool(v & _SOFTWARE_THERMAL) for v in burn) / max(len(burn), 1)
        hottest = max((v for t in traces for v in t.values("temperature")), default=None)
        reason = f"thermal slowdown for {share:.0%} of the burn" if share else "thermal slowdown"
        reason += f", at up to {hottest:.0f} °C" if hottest else ""
        yield "fail" if share > PERSISTENT_SHARE else "warn", reason, _COOLING


def _under_load(traces: list[Trace], signal: str) -> int | None:
    """An idle link drops to gen 1, so each load counts from when its link has woken."""
    loads = (t.values(signal) for t in traces if t.step in ("transfer", "burn"))
    return min((int(min(v[v.index(max(v)) :])) for v in loads if v), default=None)


def _pcie(gpu: Gpu, traces: list[Trace]) -> Iterator[Problem]:
    table = accelerator(gpu.model)
    if not table.pcie_host_link:
        return
    action = _RESEAT
    width, generation = _under_load(traces, "pcie_width"), _under_load(traces, "pcie_generation")
    slot, card = gpu.max_pcie_generation, gpu.card_pcie_generation
    if width and gpu.max_pcie_width and width < gpu.max_pcie_width:
        yield "fail", f"PCIe link is x{width} of x{gpu.max_pcie_width} under load", action
    elif table.names and gpu.max_pcie_width and gpu.max_pcie_width < table.least_pcie_width:
        yield (
            "fail",
            f"its slot is x{gpu.max_pcie_width}, and the card x{table.least_pcie_width}",
            action,
        )
    if generation and slot and generation < slot:
        yield "fail", f"PCIe link is gen {generation} of gen {slot} under load", action
    elif slot and card and slot < card:
        reason = f"the slot allows PCIe gen {slot}, and the card gen {card}"
        yield "fail" if card - slot > 1 else "warn", reason, action


def _link_errors(before: Gpu, after: Gpu, *, strict: bool) -> Iterator[Problem]:
    for link, field in (("PCIe", "pcie_errors"), ("NVLink", "nvlink_errors")):
        if (new := (getattr(after, field) or 0) - (getattr(before, field) or 0)) > 0:
            severity: Severity = "fail" if strict or new > MAX_NEW_LINK_ERRORS else "warn"
            yield severity, f"{new:,} {link} error(s) during the run", "Reseat the card."


def _power(gpu: Gpu, agreed: float | None) -> Iterator[Problem]:
    wanted = agreed or gpu.default_power_limit
    if gpu.power_limit and wanted and gpu.power_limit < wanted - 1:
        reason = f"power limit is {show(gpu.power_limit, WATTS)} of {show(wanted, WATTS)}"
        yield "fail", reason, _LIMIT


def _nvlink(gpu: Gpu) -> Iterator[Problem]:
    wanted, active = accelerator(gpu.model).nvlinks, gpu.active_nvlinks
    if wanted and (active or 0) < wanted:
        reason = f"{active or 'none'} of {wanted} NVLinks are active"
        yield "fail", reason, _BASEBOARD
    if gpu.fabric_state and (gpu.fabric_state != _FABRIC_READY or gpu.fabric_status):
        reason = f"not in the NVLink fabric (state {gpu.fabric_state}, status {gpu.fabric_status})"
        yield "fail", reason, "Start nvidia-fabricmanager at the driver's version."


def _drift(trace: Trace) -> Iterator[Finding]:
    """The slowest tenth of a burn against its fastest. The first tenth is warm-up."""
    rates = trace.values("rate")
    if trace.name != "burn" or len(rates) < 10 or trace.times[-1] < DRIFT_LEAST_SECONDS:
        return
    cuts = [len(rates) * tenth // 10 for tenth in range(1, 11)]
    tenths = [statistics.fmean(rates[a:b]) for a, b in pairwise(cuts)]
    best, least = max(tenths), min(tenths)
    if (loss := 1 - least / best) > DRIFT_WARN:
        yield Finding(
            node=trace.node,
            device=trace.device,
            severity="fail" if loss > DRIFT_FAIL else "warn",
            value=least,
            expected=best,
            reason=f"throughput drifted {loss:.0%} under load, "
            f"between {show(best, FLOPS)} and {show(least, FLOPS)}",
            action="Check the cooling and the power supply.",
        )
