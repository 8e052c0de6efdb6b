"""Triton kernels are used only where they build and agree with torch."""

from collections.abc import Callable

import torch

from infrabench.core.records import DISAGREES


def why_not_triton(device: torch.device, agrees_with_torch: Callable[[], bool]) -> str:
    """Empty if a kernel may be used here. Building one needs Triton and a C compiler."""
    if device.type != "cuda" or torch.version.hip:
        return "not an NVIDIA GPU"
    try:
        return "" if agrees_with_torch() else DISAGREES
    except Exception as error:  # Triton's build failures share no base class.
        torch.cuda.synchronize(device)  # A fault of the device itself is raised again here.
        return f"{type(error).__name__}: {error}".splitlines()[0][:200]
