"""Carries out a plan: each step on all nodes together, through whatever comes and goes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from sys import intern

from infrabench.collectors.ledger import Ledger, task_id
from infrabench.collectors.links import Link, Links
from infrabench.collectors.narrator import Narrator
from infrabench.core.plan import DEVICES, HEALTH, INVENTORY, PREFLIGHT, Step, Task
from infrabench.core.records import Outcome, encode

GRACE_SECONDS = 20  # for an agent to stop a task and say so
MAX_TRIES = 3  # of a step on a node, and of the plan on nodes that fell behind
PATIENCE_SHARE = 0.05  # of a long step's deadline, during which its agent may be away
REMIND_SECONDS = 50  # into a step, when its troubles so far are named
_UNFINISHED = ("lost", "cancelled")


class Coordinator:
    def __init__(self, links: Links, ledger: Ledger, narrator: Narrator) -> None:
        self._links, self._ledger, self._narrator = links, ledger, narrator
        self._run, self._plan = ledger.run, ledger.run.plan
        self._issued: dict[str, set[str]] = defaultdict(set)  # by node; they may have ended
        self._gpus_before: dict[str, list[str]] = {}

    def look_again(self) -> None:
        """Before resuming: the unfinished nodes may have become busy, or been repaired."""
        for node in self._plan.nodes:
            if not all(self._is_done(node, step) for step in self._plan.steps_on(node)):
                self._gpus_before[node] = self._gpus(node)
                self._repeat(node, (PREFLIGHT, INVENTORY, DEVICES, HEALTH))

    async def carry_out(self) -> None:
        nodes = self._plan.nodes
        for _ in range(MAX_TRIES):
            behind = await self._one_pass(nodes)
            nodes = [node for node in behind if self._links.get(node)]
            if not nodes:
                return

    async def wind_up(self) -> None:
        """Stop what still runs, keep what it reports, and close the rest as lost."""
        await asyncio.gather(*map(self._wind_up, self._plan.nodes))

    async def _wind_up(self, node: str) -> None:
        until = time.monotonic() + GRACE_SECONDS
        if (link := self._links.get(node)) and (
            running := link.known.intersection(self._open(node))
        ):
            link.send(cancel=running)
            while (
                self._open(node)
                and self._links.get(node)
                and (left := until - time.monotonic()) > 0
            ):
                await self._links.wait(node, left)
        self._close(node, self._open(node), self._absence(node))
        if link := self._links.get(node):
            link.known.clear()
            link.send(release=True)

    def _absence(self, node: str) -> Outcome:
        reason = self._links.excuses.get(node, "its agent is not connected")
        return Outcome(status="lost", reason=reason)

    def _open(self, node: str) -> set[str]:
        self._issued[node] = {id for id in self._issued[node] if not self._ledger.outcome(node, id)}
        return self._issued[node]

    def _close(self, node: str, ids: Iterable[str], outcome: Outcome) -> None:
        for id in list(ids):
            self._ledger.end(node, id, Outcome(status=outcome.status, reason=outcome.reason))

    async def _one_pass(self, nodes: list[str]) -> list[str]:
        """Returns the nodes that fell behind. One that misses a step takes no later one."""
        behind: list[str] = []
        for step in self._plan.steps:
            due = [node for node in nodes if step in self._plan.steps_on(node)]
            self._narrator.begin(step)
            reminder = asyncio.get_running_loop().call_later(
                REMIND_SECONDS, self._remind, step, due
            )
            try:
                results = await asyncio.gather(*(self._step(node, step) for node in due))
            finally:
                reminder.cancel()
            missing = {node for node, finished in zip(due, results, strict=True) if not finished}
            endings = [(node, outcome) for node in due for outcome in self._outcomes(node, step)]
            self._narrator.end(step, [*endings, *((node, self._absence(node)) for node in missing)])
            behind += missing
            if not (nodes := [node for node in nodes if node not in missing]):
                break
        return behind

    def _remind(self, step: Step, nodes: list[str]) -> None:
        absent = ((node, self._absence(node)) for node in nodes if not self._links.get(node))
        ended = ((node, outcome) for node in nodes for outcome in self._outcomes(node, step))
        self._narrator.so_far([*absent, *ended])

    def _waves(self, node: str, step: Step) -> list[list[Task]]:
        attempt = self._ledger.attempts[node, step.probe]
        return [
            [
                Task(
                    id=intern(task_id(self._run.id, step.probe, attempt, device.name)),
                    probe=step.probe,
                    options=step.options,
                    device=device,
                    deadline=step.deadline,
                )
                for device in wave
            ]
            for wave in step.waves(self._run.node(node))
        ]

    def _outcomes(self, node: str, step: Step) -> list[Outcome]:
        tasks = (task for wave in self._waves(node, step) for task in wave)
        return [outcome for task in tasks if (outcome := self._ledger.outcome(node, task.id))]

    def _is_done(self, node: str, step: Step) -> bool:
        outcomes = self._outcomes(node, step)
        whole = len(outcomes) == sum(map(len, self._waves(node, step)))
        return whole and not any(outcome.status in _UNFINISHED for outcome in outcomes)

    def _gpus(self, node: str) -> list[str]:
        return [gpu.uuid for gpu in self._run.node(node).gpus()]

    def _repeat(self, node: str, probes: Iterable[str]) -> None:
        for probe in probes:
            self._ledger.attempts[node, probe] += 1

    async def _step(self, node: str, step: Step) -> bool:
        """False if the node is away. A step that was cut short is run again from its start."""
        for tries_left in reversed(range(MAX_TRIES + 1)):
            for wave in self._waves(node, step):
                if not await self._wave(node, wave, step.deadline):
                    return False
                outcomes = (self._ledger.outcome(node, task.id) for task in wave)
                if tries_left and any(o and o.status in _UNFINISHED for o in outcomes):
                    self._repeat(node, [step.probe])
                    break
            else:
                break
        if step.probe == DEVICES and self._gpus_before.pop(node, None) not in (
            None,
            self._gpus(node),
        ):
            self._repeat(node, (other.probe for other in self._plan.steps if other.uses_devices))
        return True

    async def _wave(self, node: str, tasks: list[Task], deadline: float) -> bool:
        self._issued[node] |= {task.id for task in tasks}
        patience = max(self._plan.patience, PATIENCE_SHARE * deadline)
        link: Link | None = None
        until = time.monotonic() + patience
        while waiting := [task for task in tasks if not self._ledger.outcome(node, task.id)]:
            if (current := self._links.get(node)) is not link:
                link = current
                until = time.monotonic() + (deadline + GRACE_SECONDS if link else patience)
                if link:
                    self._dispatch(node, link, waiting)
            elif (left := until - time.monotonic()) > 0 and (
                link or node not in self._links.hopeless
            ):
                await self._links.wait(node, left)
            elif link:
                link.send(cancel=[task.id for task in waiting])
                silent = Outcome(status="timeout", reason="its agent did not say how it ended")
                self._close(node, (task.id for task in waiting), silent)
            else:
                return False
        return True

    def _dispatch(self, node: str, link: Link, tasks: list[Task]) -> None:
        new = {task.id: task for task in tasks if task.id not in link.known}
        host, mid_run = self._run.node(node).host, tasks[0].probe not in (PREFLIGHT, INVENTORY)
        if new and mid_run and host and host.boot != link.boot:
            # Trying again could hide a node that dies under load.
            self._close(node, new, Outcome(status="crashed", reason="the node rebooted"))
        elif any(id in link.abandoned or self._ledger.has_results(node, id) for id in new):
            self._close(node, new, Outcome(status="lost", reason="its agent was restarted"))
        elif new:
            link.known |= new.keys()
            link.send(tasks=map(encode, new.values()))
