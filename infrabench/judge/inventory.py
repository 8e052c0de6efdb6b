"""PCI, NVML and torch must agree on the GPUs, and the node must hold what was promised."""

from collections.abc import Iterator

from infrabench.core.criteria import Expected
from infrabench.core.finding import Finding, Severity
from infrabench.core.inventory import Driver, Host, Inventory, Runtime
from infrabench.core.plan import DEVICES
from infrabench.core.units import BYTES, SECONDS, show
from infrabench.judge.evidence import Evidence

NVIDIA = "0x10de"
# Firmware and the driver keep some memory for themselves.
USABLE_SHARE = 0.94
MAX_CLOCK_ERROR = 30

Problem = tuple[Severity, str, str]


def findings(evidence: Evidence) -> Iterator[Finding]:
    run, expected = evidence.run, evidence.criteria.expected
    if expected.nodes and len(run.plan.nodes) < expected.nodes:
        yield Finding(
            node="",
            severity="fail",
            value=len(run.plan.nodes),
            expected=expected.nodes,
            reason=f"the run covers {len(run.plan.nodes)} of {expected.nodes} expected nodes",
            action="Include every node.",
        )
    for node in run.plan.nodes:
        inventory = run.node(node)
        problems = list(_against_promise(inventory, expected))
        if run.plan.has(DEVICES) and inventory.host and inventory.driver and inventory.runtime:
            problems += _disagreements(inventory.host, inventory.driver, inventory.runtime)
        elif inventory.host and not inventory.driver:
            problems.append(("incomplete", "the GPU driver did not answer", "Reboot the node."))
        if inventory.host:
            problems += _set_up(inventory.host, run.version)
        for severity, reason, action in problems:
            yield Finding(node=node, severity=severity, reason=reason, action=action)


def _set_up(host: Host, version: str) -> Iterator[Problem]:
    if abs(host.clock_error) > MAX_CLOCK_ERROR:
        reason = f"its clock is {show(abs(host.clock_error), SECONDS)} off the collector's"
        yield "warn", reason, "Fix NTP. No reading depends on the time of day."
    if (theirs := host.versions.get("infrabench", version)) != version:
        reason = f"its agent is infrabench {theirs}, and the run was planned by {version}"
        yield "warn", reason, "Install one version everywhere."


def _hidden_by(host: Host, names: tuple[str, ...], seen: int) -> str:
    """The setting that accounts for exactly `seen` GPUs being visible, if one does."""
    for name in names:
        value = host.environment.get(name, "")
        if (
            seen
            and value not in ("all", "void", "none")
            and len(value.split(",")) == seen
            and value
        ):
            return f"{name}={value}"
    return ""


def _disagreements(host: Host, driver: Driver, runtime: Runtime) -> Iterator[Problem]:
    nvidia = sum(device.vendor == NVIDIA for device in host.accelerators)
    amd, listed, usable = len(host.accelerators) - nvidia, len(driver.gpus), len(runtime.gpus)
    by_torch = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    if nvidia and driver.error:
        reason = f"{nvidia} NVIDIA GPU(s) on the PCI bus, but NVML says: {driver.error}"
        yield "incomplete", reason, "Install or load the NVIDIA driver."
    elif listed < nvidia:
        stated = _hidden_by(host, ("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), listed)
        yield _fewer("NVML lists", listed, f"{nvidia} on the PCI bus", stated)
    present = listed + amd
    if present and runtime.backend == "cpu":
        reason = f"torch {runtime.torch} is a CPU-only build, so {present} GPU(s) went untested"
        yield "incomplete", reason, "Install a CUDA or ROCm build of torch."
    elif present and runtime.error:
        reason = f"torch cannot use the {present} GPU(s): {runtime.error}"
        yield "incomplete", reason, "Check the driver, the fabric manager and CUDA_VISIBLE_DEVICES."
    elif usable < present:
        yield _fewer("torch sees", usable, f"{present} present", _hidden_by(host, by_torch, usable))
    if runtime.backend == "rocm" and usable:
        reason = "ECC, throttling and link state are not read on ROCm devices"
        yield "warn", reason, "Check them with amd-smi."


def _fewer(who: str, seen: int, of: str, stated: str) -> Problem:
    if stated:
        return "warn", f"{who} {seen} GPU(s) of {of}, as {stated}", "Only those were tested."
    reason = f"{who} {seen} GPU(s) of {of}, for no stated reason"
    return "incomplete", reason, "Look for a GPU that fell off the bus in the kernel log."


def _against_promise(inventory: Inventory, expected: Expected) -> Iterator[Problem]:
    host, runtime = inventory.host, inventory.runtime
    action = "Have the vendor supply what was ordered."
    if host and expected.cores and host.cores < expected.cores:
        yield "fail", f"{host.cores} CPU cores, where {expected.cores} are expected", action
    if host and expected.host_memory and host.memory < USABLE_SHARE * expected.host_memory:
        has, wanted = show(host.memory, BYTES), show(expected.host_memory, BYTES)
        yield "fail", f"{has} of host memory, where {wanted} is expected", action
    if not (expected.gpus_per_node or expected.gpu_model or expected.gpu_memory):
        return
    if runtime is None:
        if host:
            yield (
                "incomplete",
                "the expected GPUs were not counted",
                "Include a GPU probe in the run.",
            )
        return
    if len(runtime.gpus) < (count := expected.gpus_per_node or 1):
        yield "fail", f"{len(runtime.gpus)} usable GPU(s), where {count} are expected", action
    for gpu, device in zip(runtime.gpus, inventory.gpus(), strict=True):
        if expected.gpu_model and gpu.model.casefold() != expected.gpu_model.strip().casefold():
            yield "fail", f"{device.name} is {gpu.model!r}, not {expected.gpu_model!r}", action
        if expected.gpu_memory and gpu.memory < USABLE_SHARE * expected.gpu_memory:
            has, wanted = show(gpu.memory, BYTES), show(expected.gpu_memory, BYTES)
            yield "fail", f"{device.name} has {has} of memory, where {wanted} is expected", action
