"""The GPU-only probes' own logic, with the CPU standing in for the cards."""

from types import SimpleNamespace

import pytest
import torch

from infrabench.core.errors import WrongResultError
from infrabench.core.inventory import Device
from infrabench.kernels import devices, gemm
from infrabench.probes import launch, transfer
from infrabench.sensors.gpu_watch import _fold

CARDS = tuple(Device(name=f"gpu{i}", kind="gpu") for i in range(3))
BRIEF = transfer.Options(size=2**26, seconds=0.01)


@pytest.fixture(autouse=True)
def cpu_as_card(monkeypatch):
    unpinned = torch.empty
    monkeypatch.setattr(devices, "select", lambda _: torch.device("cpu"))
    monkeypatch.setattr(
        torch, "empty", lambda *size, pin_memory=False, **more: unpinned(*size, **more)
    )
    monkeypatch.setattr(torch.cuda, "can_device_access_peer", lambda *_: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(synchronize=list))


def test_transfer_goes_to_the_host_and_back_and_between_every_ordered_pair():
    assert [m.metric for m in transfer.run(CARDS[0], BRIEF)] == ["transfer.d2h", "transfer.h2d"]
    pairs = transfer.run(Device(name="node", kind="node", members=CARDS), BRIEF)
    assert [f"{m.device} {m.case}" for m in pairs] == [
        f"gpu{a} to gpu{b}" for a in range(3) for b in range(3) if a != b
    ]


@pytest.mark.parametrize("device", [CARDS[0], Device(name="node", kind="node", members=CARDS)])
def test_transfer_that_changes_a_value_is_wrong(device, monkeypatch):
    copy = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "copy_", lambda to, *a, **k: copy(to, *a, **k)[5].add_(1))
    with pytest.raises(WrongResultError, match="changed 1 values"):
        list(transfer.run(device, BRIEF))


def test_launch_reports_a_time_with_its_spread():
    (reading,) = launch.run(CARDS[0], launch.Options())
    assert (reading.metric, reading.unit, reading.samples >= 3) == ("launch.latency", "s", True)


@pytest.mark.parametrize(
    ("dtype", "rate", "tried"), [("bf16", 8e14, 8), ("fp8", 1.5e15, 4), ("fp64", 4e11, 8)]
)
def test_shape_search_keeps_products_short_on_a_slow_unit(dtype, rate, tried, monkeypatch):
    h100 = SimpleNamespace(multi_processor_count=132)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: h100)
    monkeypatch.setattr(gemm, "_rate", lambda *_: rate)
    shapes = [shape for _, shape in gemm._gpu_rates(dtype, torch.device("cpu"))]
    assert len(shapes) == tried
    assert shapes[0][:3] == (1536, 2816, 512 if dtype == "fp64" else 32768)
    assert max(shape.operations for shape in shapes) / rate < 0.1


def test_trace_keeps_a_moments_power_brake_but_not_a_moments_clock_change():
    polls = [{"clock_events": bits} for bits in (0x4, 0x4 | 0x8, 0x4, 0x80, 0x4)]
    assert _fold(polls) == {"clock_events": 0x84}
