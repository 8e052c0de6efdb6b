"""Asks Slurm or Kubernetes which nodes are free, and takes bad ones out of service."""

import json
import logging
import math
import re
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from infrabench.cluster.launch import output_of
from infrabench.core.errors import InputError

OURS = "infrabench"  # begins the reason of every node that we drain in Slurm
TAINT, CONDITION = "infrabench.io/unhealthy", "InfrabenchHealthy"
_GPUS = ("nvidia.com/", "amd.com/gpu")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seen:
    ours: str  # the mark that we drained it under, or empty
    theirs: bool  # out of service by anyone else's hand


class Scheduler(Protocol):
    async def nodes(self) -> dict[str, Seen]: ...

    async def unallocated(self) -> set[str]: ...

    async def drain(self, node: str, mark: str, reason: str) -> None: ...

    async def restore(self, node: str) -> None: ...


class Slurm:
    @staticmethod
    async def _states() -> list[list[str]]:
        text = await output_of("sinfo", "--all", "--Node", "--noheader", "--format=%N|%T|%E")
        return [line.split("|", 2) for line in text.splitlines()]

    async def nodes(self) -> dict[str, Seen]:
        found = {}
        for name, state, reason in await self._states():
            marked = state.startswith("drain") and re.match(rf"{OURS} (\w+): ", reason)
            ours = marked[1] if marked else ""
            found[name] = Seen(
                ours, not ours and state.startswith(("drain", "down", "fail", "maint", "inval"))
            )
        return found

    async def unallocated(self) -> set[str]:
        """A node that we drained counts, so that it can prove itself again."""
        states = await self._states()
        return {
            n
            for n, state, why in states
            if state == "idle" or (state == "drained" and why.startswith(OURS))
        }

    async def drain(self, node: str, mark: str, reason: str) -> None:
        text = "".join(c for c in reason if c.isprintable() and c not in "\"'|")[:200]
        await output_of(
            "scontrol", "update", f"nodename={node}", "state=drain", f"reason={OURS} {mark}: {text}"
        )

    async def restore(self, node: str) -> None:
        await output_of("scontrol", "update", f"nodename={node}", "state=undrain")


class Kubernetes:
    async def nodes(self) -> dict[str, Seen]:
        items = json.loads(await output_of("kubectl", "get", "nodes", "--output=json"))["items"]
        return {
            node["metadata"]["name"]: Seen(
                next(
                    (
                        t.get("value", "")
                        for t in node["spec"].get("taints", ())
                        if t["key"] == TAINT
                    ),
                    "",
                ),
                node["spec"].get("unschedulable", False),
            )
            for node in items
        }

    async def unallocated(self) -> set[str]:
        """The nodes on which no live pod asks for a GPU."""
        live = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
        pods = json.loads(
            await output_of("kubectl", "get", "pods", "--all-namespaces", live, "--output=json")
        )
        taken = set()
        for spec in (pod["spec"] for pod in pods["items"]):
            containers = (*spec["containers"], *spec.get("initContainers", ()))
            limits = (
                name for each in containers for name in each.get("resources", {}).get("limits", ())
            )
            if spec.get("resourceClaims") or any(name.startswith(_GPUS) for name in limits):
                taken.add(spec.get("nodeName"))
        return {name for name, seen in (await self.nodes()).items() if not seen.theirs} - taken

    @staticmethod
    async def _condition(node: str, problem: str) -> None:
        condition = {
            "type": CONDITION,
            "status": "False" if problem else "True",
            "reason": "ChecksFailed" if problem else "ChecksPassed",
            "message": problem,
            "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
        patch = json.dumps({"status": {"conditions": [condition]}})
        await output_of(
            "kubectl", "patch", "node", node, "--subresource=status", f"--patch={patch}"
        )

    async def drain(self, node: str, mark: str, reason: str) -> None:
        await self._condition(node, reason)
        await output_of(
            "kubectl", "taint", "node", node, "--overwrite", f"{TAINT}={mark}:NoSchedule"
        )

    async def restore(self, node: str) -> None:
        await self._condition(node, "")
        await output_of("kubectl", "taint", "node", node, f"{TAINT}-")


SCHEDULERS: dict[str, type[Scheduler]] = {"slurm": Slurm, "kubernetes": Kubernetes}


def why_not(*, dry_run: bool) -> str:
    return "dry run" if dry_run else "at the cap, or the scheduler does not take it"


async def _done(change: Awaitable[None]) -> bool:
    """One node that the scheduler refuses must not hold up the others."""
    try:
        await change
    except InputError as error:
        log.warning("%s", error)
        return False
    return True


async def reconcile(
    scheduler: Scheduler,
    bad: Mapping[str, str],
    good: Collection[str],
    cap: float,
    *,
    dry_run: bool,
    mark: str,
) -> dict[str, bool]:
    """Drain the `bad` for their reasons, and restore the `good` drained under `mark`. Any other
    stays as it is. Returns those that we hold drained, and as False those that we only would."""
    nodes = await scheduler.nodes()
    drained = {name: True for name, seen in nodes.items() if seen.ours}
    for name in [
        name for name in drained if name in good and nodes[name].ours == mark and not dry_run
    ]:
        if await _done(scheduler.restore(name)):
            del drained[name]
            log.info("%s is back in service", name)
    most, new = max(1, math.floor(cap * len(nodes))), []
    for name, reason in bad.items():
        if name not in drained and not (name in nodes and nodes[name].theirs):
            may = name in nodes and sum(drained.values()) < most and not dry_run
            drained[name] = may and await _done(scheduler.drain(name, mark, reason))
            new += [name] * drained[name]
    # Other nodes' checks may have taken the same room at the same moment.
    excess = (
        sum(bool(seen.ours) for seen in (await scheduler.nodes()).values()) - most if new else 0
    )
    for number, name in enumerate(reversed(new)):
        if number < excess and await _done(scheduler.restore(name)):
            drained[name] = False
        else:
            log.info("drained %s: %s", name, bad[name])
    return drained
