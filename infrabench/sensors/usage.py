"""The host's use of its processors, memory, network and disks."""

import json
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress

import psutil

from infrabench.core import series
from infrabench.core.series import Sample

MAX_MOUNTS = 32
_VIRTUAL_INTERFACES = ("lo", "veth", "cali", "lxc", "cni", "docker", "br-", "tap", "flannel")
_DISKS = (
    "ext",
    "xfs",
    "btrfs",
    "zfs",
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "wekafs",
    "ceph",
    "cifs",
    "fuse.",
)
_CONTAINERS = (
    "/var/lib/kubelet/",
    "/var/lib/docker/",
    "/run/",
    "/snap/",
    "/proc/",
    "/etc/",
    "/dev/",
)


def host_samples() -> list[Sample]:
    memory = psutil.virtual_memory()
    samples = series.CPU_BUSY.sample(psutil.cpu_percent() / 100)
    samples += series.MEMORY_AVAILABLE.sample(memory.available)
    samples += series.MEMORY_SIZE.sample(memory.total)
    for name, counts in psutil.net_io_counters(pernic=True).items():
        if not name.startswith(_VIRTUAL_INTERFACES):
            where = ("interface", name)
            for way, count in (("sent", counts.bytes_sent), ("received", counts.bytes_recv)):
                samples += series.NETWORK_TRAFFIC.sample(count, (where, ("direction", way)))
            samples += series.NETWORK_ERRORS.sample(counts.errin + counts.errout, (where,))
    if disks := psutil.disk_io_counters():
        for way, count in (("read", disks.read_bytes), ("written", disks.write_bytes)):
            samples += series.DISK_TRAFFIC.sample(count, (("direction", way),))
    return samples


def mount_samples(announce: Callable[[str], None]) -> list[Sample]:
    """A dead network mount blocks this, so each is announced first."""
    mounts = [m for m in psutil.disk_partitions(all=True) if m.fstype.startswith(_DISKS)]
    samples = []
    for mount in list(
        dict.fromkeys(m.mountpoint for m in mounts if not m.mountpoint.startswith(_CONTAINERS))
    )[:MAX_MOUNTS]:
        announce(mount)
        with suppress(PermissionError):
            space, where = os.statvfs(mount), (("mount", mount),)
            samples += series.FILE_SYSTEM_FREE.sample(space.f_bavail * space.f_frsize, where)
            samples += series.FILE_SYSTEM_SIZE.sample(space.f_blocks * space.f_frsize, where)
    return samples


def smart_verdicts() -> dict[str, bool]:
    """By disk, for those that give one. Most need root."""

    def ask(*arguments: str) -> bytes:
        return subprocess.run(
            ["smartctl", "--json", *arguments], capture_output=True, check=False
        ).stdout

    verdicts: dict[str, bool] = {}
    for disk in json.loads(ask("--scan")).get("devices", ()):
        status = json.loads(ask("--health", f"--device={disk['type']}", disk["name"])).get(
            "smart_status"
        )
        if status and "passed" in status:
            verdicts[disk["name"]] = verdicts.get(disk["name"], True) and bool(status["passed"])
    return verdicts
