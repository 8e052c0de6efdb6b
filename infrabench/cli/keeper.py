"""A standing collector's chores: keep the fleet's state current, probe idle nodes, and drain."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

from infrabench.cli.config import Config, make_criteria, probe_options
from infrabench.cluster.schedulers import SCHEDULERS, reconcile, why_not
from infrabench.collectors import history
from infrabench.collectors.fleet import Fleet
from infrabench.collectors.hub import Hub
from infrabench.core.errors import InputError
from infrabench.core.run import Run, now
from infrabench.probes.planning import make_plan

POLL_SECONDS = 2  # and so how soon probes give way to a job
DRAIN_SECONDS = 30  # between looks at the scheduler while nothing changes
KEEP_SCHEDULED = timedelta(days=30)

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, hub: Hub, config: Config) -> None:
        self._hub, self._config, self._monitor = hub, config, config.monitor
        self._criteria = make_criteria([], config)
        self._criteria.level = None
        self._criteria.expected = config.expect.model_copy(update={"nodes": None, "burn_in": None})
        self._options = probe_options(config, self._criteria, {})
        self.fleet = hub.fleet = Fleet(hub.links, self._criteria, self._monitor.expiry)
        self._scheduler = SCHEDULERS[self._monitor.scheduler]() if self._monitor.scheduler else None
        self._recorded: dict[str, object] = {}  # each run, and when it finished
        self._probed: dict[str, float] = defaultdict(float)
        self._endpoint_probed = self._drain_due = self._runs_ended = -1.0
        self._last_drain: object = None
        self._new_run(["any"], self._monitor.probes)  # Refuse a bad config now.
        if self._monitor.endpoint_every:
            self._new_run(["any"], ["serve"])

    def _new_run(self, nodes: list[str], probes: list[str]) -> Run:
        shared = self._config.fabric.model_dump()
        plan = make_plan(nodes, "quick", self._options, probes, remote=True, shared=shared)
        self._config.fabric.describe(plan)
        plan.scheduled, plan.asked, plan.patience = True, [], 10.0
        return Run.new(plan, self._criteria)

    async def run(self) -> None:
        await self._record_runs()  # Before any node can be taken for healthy.
        chores = [self._record_runs]
        chores += [self._probe_idle_nodes] * bool(self._monitor.probe_every)
        chores += [self._probe_endpoint] * bool(self._monitor.endpoint_every)
        chores += [self._drain] * self._monitor.drain
        await asyncio.gather(*map(self._keep_doing, chores))

    @staticmethod
    async def _keep_doing(chore: Callable[[], Awaitable[None]]) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(POLL_SECONDS / 2)
            try:
                await chore()
                complaint = ""
            except Exception as error:  # A scheduler that is down must not end the collector.
                if str(error) != complaint:
                    log.warning("%s: %s", chore.__name__.strip("_").replace("_", " "), error)
                complaint = str(error)

    async def _record_runs(self) -> None:
        if self._runs_ended == (ended := self._hub.runs_ended):
            return
        finished = [(run.finished, run) for run in self._hub.store.headers() if run.finished]
        for when, run in sorted(finished, key=lambda each: each[0]):
            if run.plan.scheduled and now() - when > KEEP_SCHEDULED:
                self._hub.store.delete(run.id)
            elif self._recorded.get(run.id) != when and not self._hub.is_live(run.id):
                self.fleet.record(judged := await history.judged(self._hub, run.id))
                self._recorded[run.id] = when
                self._probed |= {
                    n: judged.time for n, r in judged.nodes.items() if r.peaks is not None
                }
        self._runs_ended = ended

    def _is_free(self, node: str) -> bool:
        return node not in self._hub.leases and self._hub.links.get(node) is not None

    async def _probe_idle_nodes(self) -> None:
        assert self._scheduler
        since = time.time() - (self._monitor.probe_every or 0)
        due = [
            node for node in self.fleet.names if self._is_free(node) and self._probed[node] < since
        ]
        if not due:
            return
        idle = await self._scheduler.unallocated()
        if not (nodes := [node for node in due if node in idle and self._is_free(node)]):
            await asyncio.sleep(min(DRAIN_SECONDS, self._monitor.probe_every or 0))
            return
        await self._hub.start(run := self._new_run(nodes, self._monitor.probes))
        self._probed |= dict.fromkeys(nodes, time.time())
        while self._hub.is_live(run.id):
            await asyncio.sleep(POLL_SECONDS)
            idle = set()  # A scheduler that does not answer may have given them all away.
            with suppress(InputError, OSError, TimeoutError):
                idle = await asyncio.wait_for(self._scheduler.unallocated(), 2 * POLL_SECONDS)
            await self._hub.withdraw(run.id, set(nodes) - idle)

    async def _probe_endpoint(self) -> None:
        node = self._monitor.endpoint_from or ""
        due = self._endpoint_probed < 0 or time.monotonic() - self._endpoint_probed > (
            self._monitor.endpoint_every or 0
        )
        if due and self._is_free(node):
            self._endpoint_probed = time.monotonic()
            await self._hub.start(self._new_run([node], ["serve"]))

    async def _drain(self) -> None:
        """Only a failure drains, and only a pass restores. The endpoint is no node's fault."""
        assert self._scheduler
        nodes = self.fleet.status().nodes
        bad = {n.name: f.brief for n in nodes for f in n.findings[:1] if f.severity == "fail"}
        good = {node.name for node in nodes if node.state == "pass"}
        if (bad.keys(), good) != self._last_drain or time.monotonic() > self._drain_due:
            self._last_drain, self._drain_due = (bad.keys(), good), time.monotonic() + DRAIN_SECONDS
            monitor = self._monitor
            drained = await reconcile(
                self._scheduler,
                bad,
                good,
                monitor.drain_cap,
                dry_run=monitor.dry_run,
                mark="collector",
            )
            for node in (
                n for n, done in drained.items() if not done and n not in self.fleet.drained
            ):
                log.warning(
                    "%s was not drained (%s): %s",
                    node,
                    why_not(dry_run=monitor.dry_run),
                    bad[node],
                )
            self.fleet.drained = drained
