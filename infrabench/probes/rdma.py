"""Write bandwidth and latency of each RDMA card, between pairs of nodes, through perftest."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from infrabench.core.errors import ProbeError
from infrabench.core.inventory import Device, Port
from infrabench.core.metrics import RDMA_BANDWIDTH, RDMA_LATENCY
from infrabench.core.plan import Scope
from infrabench.core.records import Raw
from infrabench.core.run import Event
from infrabench.core.settings import Seconds
from infrabench.probes.base import beyond_quick
from infrabench.probes.meeting import Meeting, MeetingOptions, meet
from infrabench.probes.perftest import End, supports

LINK_SHARE = 0.85  # Azure's health checks ask for 90 to 95%.


class Options(MeetingOptions):
    scope = Scope.PAIRS
    on_cards = True
    levels = beyond_quick(seconds=10)

    seconds: Seconds = Field(2, ge=1, le=600, description="Writing in each direction.")

    def deadline(self) -> float:
        return 120 + 4 * self.seconds


def nearest_gpu(port: Port, gpus: tuple[Device, ...]) -> str:
    """The UUID of the GPU that shares the most PCI bridges with the card."""
    from infrabench.sensors.host import PCI_DEVICES
    from infrabench.sensors.infiniband import pci_path

    def shared(gpu: Device) -> int:
        path = (PCI_DEVICES / gpu.pci_address).resolve()
        return len(Path(os.path.commonpath([path, pci_path(port.card)])).parts)

    return max(gpus, key=shared).uuid if gpus else ""


def facing(ports: list[Port], theirs: list[str]) -> list[Port]:
    """The ports that have a partner. One that is down must not shift the rest to other rails."""
    alike = [port for port in ports if port.name in theirs]
    return alike if len(alike) == min(len(ports), len(theirs)) else ports[: len(theirs)]


def write_to(
    meeting: Meeting, name: str, ends: list[End], target: int | None, source: int | None
) -> list[tuple[float, Raw]]:
    """On all cards at once, write to the node numbered `target` and be written to by `source`."""
    store, node = meeting.store, meeting.seat.node
    with ExitStack() as stack, ThreadPoolExecutor(len(ends)) as threads:
        if source is not None:
            servers = [end.listen(meeting.interface.address) for end in ends]
            for process, _ in servers:
                stack.enter_context(process)
                stack.callback(process.kill)
            store.set(f"{name}/servers{node}", " ".join(where for _, where in servers))
        results = []
        if target is not None:
            try:
                theirs = store.get(f"{name}/servers{target}").decode().split()
                results = list(threads.map(End.connect, ends, theirs))
            finally:
                store.set(f"{name}/done{node}", "")
        if source is not None:
            store.wait([f"{name}/done{source}"])
    return results


def _both_ways(meeting: Meeting, name: str, ends: list[End]) -> list[tuple[float, Raw]] | str:
    """This node's results as the writer, or why either node has none."""
    node, other, results, problem = meeting.seat.node, 1 - meeting.seat.node, [], ""
    for writer in (0, 1):
        roles = (other, None) if writer == node else (None, other)
        try:
            results += write_to(meeting, f"{name}{writer}", ends, *roles)
        except ProbeError as error:
            problem = str(error)
    meeting.store.set(f"{name}/problem{node}", problem)
    theirs = meeting.store.get(f"{name}/problem{other}").decode()
    return problem or (theirs and f"its partner's {theirs}") or results


def run(device: Device, options: Options) -> Iterator[Event]:
    def work(meeting: Meeting) -> Iterator[Event]:
        store, node, ports = meeting.store, meeting.seat.node, options.ports()
        can = bool(device.members) and supports("--use_cuda")
        store.set(f"offer{node}", json.dumps([can, [port.name for port in ports]]))
        they_can, theirs = json.loads(store.get(f"offer{1 - node}"))
        ports, from_gpu = facing(ports, theirs), can and they_can
        if not ports:
            raise ProbeError("no RDMA port is active on both nodes")
        on_host = [End("ib_write_bw", port, options.seconds) for port in ports]
        on_gpus = [replace(end, gpu=nearest_gpu(end.port, device.members)) for end in on_host]
        rates = _both_ways(meeting, "gpu", on_gpus) if from_gpu else "not offered"
        memory = "host" if isinstance(rates, str) else "gpu"
        rates = _both_ways(meeting, "host", on_host) if isinstance(rates, str) else rates
        delays = _both_ways(
            meeting, "lat", [replace(end, program="ib_write_lat") for end in on_host]
        )
        if isinstance(rates, str) or isinstance(delays, str):
            raise ProbeError(rates if isinstance(rates, str) else delays)
        for port, (rate, raw), (delay, _) in zip(ports, rates, delays, strict=False):
            where = {"device": port.name, "case": f"with {meeting.seat.partner}"}
            link = options.link_rate or port.rate
            yield RDMA_BANDWIDTH.reading(
                rate, link=link, floor=LINK_SHARE * link, memory=memory, **where
            )
            yield RDMA_LATENCY.reading(delay, **where)
            yield raw

    return meet(device, options, work)
