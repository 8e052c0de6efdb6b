"""Token latency and throughput of a Llama-shaped decoder with random weights."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from infrabench.core.inventory import Device
from infrabench.core.metrics import DECODE_BANDWIDTH, DECODE_THROUGHPUT, DECODE_TPOT, DECODE_TTFT
from infrabench.core.records import Detail, Measurement
from infrabench.core.settings import CommaSeparated
from infrabench.probes.base import ProbeOptions, beyond_quick

CPU_INPUT_TOKENS, GPU_INPUT_TOKENS = 128, 800


class Options(ProbeOptions):
    repeat_suspects = True
    metrics = (DECODE_TTFT, DECODE_TPOT, DECODE_BANDWIDTH, DECODE_THROUGHPUT)
    levels = beyond_quick(output_tokens=200, batches=(2, 4, 8, 16, 32, 64, 128, 256))

    input_tokens: int | None = Field(
        None, ge=1, le=8192, description="Prompt length; 800 on a GPU and 128 on a CPU."
    )
    output_tokens: int = Field(64, ge=8, le=8192, description="Tokens to time.")
    batches: Annotated[tuple[Annotated[int, Field(ge=2, le=4096)], ...], CommaSeparated] = Field(
        (16, 64, 256), description="Batch sizes for throughput; those that do not fit are left out."
    )

    def deadline(self) -> float:
        return 300 + self.output_tokens


def run(device: Device, options: Options) -> Iterator[Measurement]:
    from infrabench.kernels.devices import select
    from infrabench.kernels.generation import Generation, largest_model

    model = largest_model(select(device))
    inputs = options.input_tokens or (
        GPU_INPUT_TOKENS if device.kind == "gpu" else CPU_INPUT_TOKENS
    )
    generation = Generation(model, inputs, options.output_tokens)
    parameters = model.shape.parameters
    size = "10B model" if parameters >= 10e9 else "small model"
    about: dict[str, Detail] = {
        "parameters": parameters,
        "dtype": str(model.dtype).removeprefix("torch."),
        "input_tokens": inputs,
    }
    yield DECODE_TTFT.time(generation.first_token(cap=0.5), case=size, **about)

    timing = generation.per_token()
    path: dict[str, Detail] = {"path": "torch" if generation.why_not_triton else "triton"}
    if generation.why_not_triton and device.kind == "gpu":
        path["why_not_triton"] = generation.why_not_triton
    values = model.shape.values_read_per_token(inputs + options.output_tokens // 2)
    yield DECODE_TPOT.time(timing, case=size, **about, **path)
    yield DECODE_BANDWIDTH.rate(values * model.dtype.itemsize, timing, case=size, **path)
    yield DECODE_THROUGHPUT.rate(1, timing, case=f"{size}, batch 1", batch=1, **about, **path)

    for batch in filter(generation.fits, sorted(set(options.batches))):
        timing = generation.per_batched_step(batch)
        case = f"{size}, batch {batch}"
        yield DECODE_THROUGHPUT.rate(batch, timing, case=case, batch=batch, path="torch", **about)
