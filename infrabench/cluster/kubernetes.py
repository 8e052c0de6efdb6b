"""Agents as indexed Jobs, one pod on each node, through kubectl."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from infrabench.cluster.launch import Excuse, Launch, output_of, require
from infrabench.core.errors import InputError
from infrabench.core.hostlist import fold

Json = dict[str, Any]
HOSTNAME, RUN_LABEL = "kubernetes.io/hostname", "infrabench.io/run"
POLL_SECONDS = 3
_TESTED = ("nvidia.com/gpu", "amd.com/gpu", "nvidia.com/hostdev", "vpc.amazonaws.com/efa")
_RDMA_PREFIXES = ("rdma/", "nvidia.com/rdma", "nvidia.com/mlnx")
_JOIN_DIRECTORY = "/run/infrabench"

log = logging.getLogger(__name__)


def _devices(node: Json) -> tuple[tuple[str, str], ...]:
    """All of the node's GPUs, and of its RDMA devices. One unit of a shared device gives it all."""
    offered = {k: v for k, v in node["status"].get("allocatable", {}).items() if v != "0"}
    wanted = {k: v for k, v in offered.items() if k in _TESTED or k.startswith(_RDMA_PREFIXES)}
    return tuple(sorted((k, "1" if "shared" in k else v) for k, v in wanted.items()))


def _pod(launch: Launch, name: str, hosts: list[str], devices: dict[str, str]) -> Json:
    volumes: list[Json] = [
        {"name": "join", "secret": {"secretName": name, "defaultMode": 0o400}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    mounts: list[Json] = [
        {"name": "join", "mountPath": _JOIN_DIRECTORY, "readOnly": True},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    for number, mount in enumerate(launch.mounts):
        source, _, target = mount.partition(":")
        volume: Json = {"persistentVolumeClaim": {"claimName": source}}
        if source.startswith("/"):
            volume = {"hostPath": {"path": source, "type": "Directory"}}
        volumes.append({"name": f"mount{number}", **volume})
        mounts.append({"name": f"mount{number}", "mountPath": target or source})
    literal = [part.replace("$", "$$") for part in launch.command]
    container = {
        "name": "agent",
        "image": launch.image,
        "command": [*literal, "--join", f"{_JOIN_DIRECTORY}/agent.join", "--node", "$(NODE_NAME)"],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"limits": devices},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"add": ["IPC_LOCK"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    on_hosts = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hosts}]}
    apart = {"labelSelector": {"matchLabels": {RUN_LABEL: name}}, "topologyKey": HOSTNAME}
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "tolerations": [{"key": key, "operator": "Exists"} for key in devices],
        "affinity": {
            "nodeAffinity": {required: {"nodeSelectorTerms": [on_hosts]}},
            "podAntiAffinity": {required: [apart]},
        },
        "containers": [container],
        "volumes": volumes,
    }


def _jobs(launch: Launch, name: str, nodes: list[Json]) -> list[Json]:
    """One for each kind of node, since a pod sees only the devices that it requests."""
    kinds = defaultdict(list)
    for node in nodes:
        metadata = node["metadata"]
        kinds[_devices(node)].append(metadata.get("labels", {}).get(HOSTNAME, metadata["name"]))
    labels = {"labels": {RUN_LABEL: name}}
    return [
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": f"{name}-{number}", **labels},
            "spec": {
                "completionMode": "Indexed",
                "completions": len(hosts),
                "parallelism": len(hosts),
                "backoffLimitPerIndex": 0,
                "ttlSecondsAfterFinished": 300,  # in case this command is killed
                "template": {"metadata": labels, "spec": _pod(launch, name, hosts, dict(devices))},
            },
        }
        for number, (devices, hosts) in enumerate(kinds.items())
    ]


def _secret(launch: Launch, name: str, jobs: list[Json]) -> Json:
    owners = [
        {"apiVersion": "batch/v1", "kind": "Job"} | {k: job["metadata"][k] for k in ("name", "uid")}
        for job in jobs
    ]
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {RUN_LABEL: name}, "ownerReferences": owners},
        "stringData": {"agent.join": launch.join.decode()},
    }


def _explain(pods: list[Json], nodes: list[str], excuse: Excuse) -> None:
    placed = {pod["spec"].get("nodeName"): pod["status"] for pod in pods}
    conditions = placed.get(None, {}).get("conditions") or [{}]
    for node in nodes:
        if node not in placed:
            excuse(
                node,
                f"no pod was placed on it. {conditions[0].get('message', '')}".strip(),
                final=False,
            )
            continue
        status = placed[node]
        states = (status.get("containerStatuses") or [{}])[0].get("state", {})
        state = states.get("terminated") or states.get("waiting") or status
        why = [state.get("reason"), state.get("message", "").strip().rpartition("\n")[2]]
        reason = ": ".join([f"its pod is {status.get('phase', 'Pending')}", *filter(None, why)])
        excuse(node, reason, final=status.get("phase") == "Failed")


@asynccontextmanager
async def agents(launch: Launch) -> AsyncIterator[list[str]]:
    require("kubectl")
    if not launch.image or not (launch.selector or launch.nodes):
        raise InputError("--launch kubernetes needs --image, and --selector or --nodes by name")
    kubectl = partial(output_of, "kubectl", *launch.arguments)
    name = f"infrabench-{launch.run}"
    ours = f"--selector={RUN_LABEL}={name}"

    async def get(*what: str) -> list[Json]:
        return list(json.loads(await kubectl("get", *what, "--output=json"))["items"])

    async def create(*items: Json) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        await kubectl("create", "--filename=-", stdin=listed.encode())

    async def keep_explaining() -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(InputError):
                _explain(await get("pods", ours), names, launch.excuse)

    found = {
        n["metadata"]["name"]: n for n in await get("nodes", f"--selector={launch.selector or ''}")
    }
    names = launch.nodes or list(found)
    if (absent := set(names) - found.keys()) or not names:
        raise InputError(f"no node {fold(absent)} matches the selector {launch.selector or ''!r}")
    watcher = asyncio.create_task(keep_explaining())
    try:
        await create(*_jobs(launch, name, [found[node] for node in names]))
        await create(_secret(launch, name, await get("jobs", ours)))
        yield names
    finally:
        watcher.cancel()
        try:
            await kubectl("delete", "jobs,pods,secrets", ours, "--wait=false")
        except InputError as error:
            log.warning("remove what is labelled %s=%s yourself: %s", RUN_LABEL, name, error)
