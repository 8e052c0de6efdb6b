"""What torch knows of the devices."""

import ctypes
import gc
import socket
import uuid

import torch

from infrabench.core.errors import ProbeError
from infrabench.core.inventory import Device, Runtime, TorchGpu


def driver_uuid(index: int) -> str:
    """torch gives a device's UUID only from 2.5."""
    if torch.version.hip:
        return f"{socket.gethostname()}-{index}"
    device, raw, cuda = ctypes.c_int(), ctypes.create_string_buffer(16), ctypes.CDLL("libcuda.so.1")
    if cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(raw, device):
        raise ProbeError(f"the driver gives no UUID for cuda:{index}")
    return str(uuid.UUID(bytes=raw.raw))


def _describe(index: int) -> TorchGpu:
    properties = torch.cuda.get_device_properties(index)
    gpu = TorchGpu(
        index=index,
        model=properties.name,
        uuid=f"GPU-{properties.uuid if hasattr(properties, 'uuid') else driver_uuid(index)}",
        memory=properties.total_memory,
    )
    if torch.version.hip:
        free, total = torch.cuda.mem_get_info(index)
        gpu.memory_used = total - free
    return gpu


def read_runtime() -> Runtime:
    runtime = Runtime(
        torch=str(torch.__version__),
        backend="rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu",
        backend_version=torch.version.hip or torch.version.cuda or "",
    )
    if runtime.backend != "cpu":
        try:
            torch.cuda.init()
            runtime.gpus = [_describe(index) for index in range(torch.cuda.device_count())]
        except RuntimeError as error:
            runtime.error = str(error).splitlines()[0]
    return runtime


def select(device: Device) -> torch.device:
    """Make `device` the current one, having checked that its number still means the same GPU."""
    selected = torch.device(device.torch_name)
    if device.kind == "gpu":
        if _describe(selected.index).uuid != device.uuid:
            raise ProbeError(f"{device.torch_name} is no longer {device.uuid}")
        torch.cuda.set_device(selected)
    return selected


def free_memory(device: torch.device) -> int:
    release_memory()
    return torch.cuda.mem_get_info(device)[0]


def release_memory() -> None:
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
