"""The host's processor, memory, software and PCI accelerators."""

import os
import platform
import re
from pathlib import Path

import psutil

from infrabench import __version__
from infrabench.core.inventory import Host, PciDevice
from infrabench.sensors.infiniband import read_ports

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, AMD = "0x10de", "0x1002"
# Class prefixes. AMD's VGA class is left out, because that is also how its integrated
# graphics appear.
_ACCELERATOR_CLASSES = {NVIDIA: ("0x0300", "0x0302"), AMD: ("0x0302", "0x0380", "0x1200")}
_RECORDED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "OMP_NUM_THREADS",
    "PYTORCH_TUNABLEOP_ENABLED",
)


def pci_accelerators(root: Path = PCI_DEVICES) -> list[PciDevice]:
    found = []
    for device in sorted(root.glob("*")):
        vendor, kind, product = (
            (device / name).read_text().strip() for name in ("vendor", "class", "device")
        )
        is_virtual_function = (device / "physfn").exists()
        if kind.startswith(_ACCELERATOR_CLASSES.get(vendor, ())) and not is_virtual_function:
            found.append(PciDevice(address=device.name, vendor=vendor, product=product))
    return found


def cache_bytes() -> int:
    """The sum of the distinct caches of the processors that this process may use."""
    sizes = {}
    for cpu in os.sched_getaffinity(0):
        for size in Path(f"/sys/devices/system/cpu/cpu{cpu}/cache").glob("index*/size"):
            sharers = size.with_name("shared_cpu_list").read_text()
            sizes[size.parent.name, sharers] = int(size.read_text().strip().rstrip("K")) * 1024
    return sum(sizes.values())


def available_memory() -> int:
    """Free host memory, within the container's limit if there is one."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    available = psutil.virtual_memory().available
    return available if text == "max" else min(available, int(text))


def mount_of(path: Path) -> tuple[str, str]:
    """The mount point that holds `path`, and its file system's type."""
    resolved = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if resolved.is_relative_to(m.mountpoint)]
    # Of mounts on one point, the last listed hides the others.
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint), default=None)
    return (mount.mountpoint, mount.fstype) if mount else ("", "unknown")


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def read_host() -> Host:
    model = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Host(
        cpu_model=model[1] if model else platform.machine(),
        cores=psutil.cpu_count(logical=False) or os.cpu_count() or 1,
        memory=psutil.virtual_memory().total,
        kernel=platform.release(),
        boot=boot_id(),
        ports=read_ports(),
        versions={"infrabench": __version__, "python": platform.python_version()},
        accelerators=pci_accelerators(),
        environment={
            k: v for k, v in os.environ.items() if k in _RECORDED_VARIABLES or k.startswith("NCCL_")
        },
    )
