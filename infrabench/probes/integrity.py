"""Silent data corruption: known answers, bitwise replay under load, and memory patterns."""

from collections.abc import Iterator

from pydantic import Field

from infrabench.core.inventory import Device
from infrabench.core.metrics import DTYPES, MEMORY_ERRORS, NANS, REPLAY_MISMATCHES, WRONG_VALUES
from infrabench.core.records import Measurement
from infrabench.core.settings import Bytes, Seconds
from infrabench.probes.base import ProbeOptions, beyond_quick

GPU_MEMORY_SHARE = 0.95
HOST_MEMORY_SHARE = 0.5


class Options(ProbeOptions):
    metrics = (WRONG_VALUES, REPLAY_MISMATCHES, NANS, MEMORY_ERRORS)
    levels = beyond_quick(seconds=20, rounds=10, host_memory=8 * 2**30)

    seconds: Seconds = Field(1, gt=0, le=86400, description="Time to replay a product under load.")
    rounds: int = Field(1, ge=1, le=10_000, description="Rounds of the memory test.")
    host_memory: Bytes = Field(
        2**29, ge=2**20, description="Memory to test on a CPU, up to half of what is free."
    )

    def deadline(self) -> float:
        return 180 + self.seconds + self.rounds * (5 + self.host_memory / 1e9)


def run(device: Device, options: Options) -> Iterator[Measurement]:
    from infrabench.kernels.devices import free_memory, select
    from infrabench.kernels.exact import wrong_values
    from infrabench.kernels.gemm import load_product, load_type, supports
    from infrabench.kernels.patterns import PatternTest
    from infrabench.kernels.replay import Replay
    from infrabench.sensors.host import available_memory

    where = select(device)
    product = load_product(load_type(where), where)
    replay, work = Replay(product), f"{product.dtype} {product.shape}"
    for _ in replay.run(options.seconds):
        pass
    yield REPLAY_MISMATCHES.reading(
        replay.mismatches, of=replay.products, work=work, digest=replay.digest
    )
    yield NANS.reading(replay.nans)
    del product, replay

    # A CPU's fp16 is slow, and some builds round its partial sums.
    for dtype in (d for d in DTYPES if supports(d, where) and (d, device.kind) != ("fp16", "cpu")):
        wrong, total = wrong_values(dtype, where)
        yield WRONG_VALUES.reading(wrong, case=dtype, of=total)

    if device.kind == "gpu":
        size = int(GPU_MEMORY_SHARE * free_memory(where)) - 2**30
    else:
        size = min(options.host_memory, int(HOST_MEMORY_SHARE * available_memory()))
    test = PatternTest(size, where)
    yield MEMORY_ERRORS.reading(test.run(options.rounds), tested_bytes=test.memory.nbytes)
