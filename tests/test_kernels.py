"""The kernels against independent references, and the integrity tests against planted faults."""

import os
import subprocess
import sys

import pytest
import torch

from infrabench.core.errors import WrongResultError
from infrabench.core.metrics import COLLECTIVES, DTYPES
from infrabench.kernels import collectives, gemm, patterns, streams
from infrabench.kernels.devices import driver_uuid
from infrabench.kernels.generation import Generation, relative_error
from infrabench.kernels.llama import SMALL, TEN_BILLION, Architecture, Llama, Sequences
from infrabench.kernels.timing import time_until_stable
from tests.reference_llama import as_transformers
from tests.support import judge_probe_here

TINY = Architecture(layers=2, hidden=256, feed_forward=384, heads=4, kv_heads=2, vocabulary=512)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


def flip_bit(tensor, bit=0):
    tensor.view(torch.uint8).view(-1)[4000 + bit // 8] ^= 1 << bit % 8


def spoil_products(monkeypatch, spoil):
    """`spoil` gets each product's result and its number, from 1."""
    healthy, calls = gemm.Product.__call__, iter(range(1, 10**9))

    def faulty(self):
        result = healthy(self)
        spoil(result, next(calls))
        return result

    monkeypatch.setattr(gemm.Product, "__call__", faulty)


@pytest.mark.parametrize("dtype", DTYPES)
def test_product_matches_fp64_and_one_wrong_element_is_caught(dtype, device, monkeypatch):
    if not gemm.supports(dtype, device):
        assert dtype in ("fp8", "tf32", "bf16")
        return
    product = gemm.Product.random(dtype, gemm.Shape(256, 128, 512), device)
    exact = product.a.double() @ product.b.double()
    assert relative_error(product(), exact) < gemm.TOLERANCE[dtype] / 4
    assert product.check() < gemm.TOLERANCE[dtype] / 4
    spoil_products(monkeypatch, lambda result, _: result[7, 9].add_(200))
    with pytest.raises(WrongResultError, match=dtype):
        product.check()


def test_nan_in_a_product_is_wrong(device, monkeypatch):
    spoil_products(monkeypatch, lambda result, _: result[0, 0].fill_(torch.nan))
    with pytest.raises(WrongResultError):
        gemm.Product.random("fp32", gemm.Shape(64, 64, 64), device).check()


@pytest.mark.parametrize("multiprocessors", [40, 108, 114, 132, 142, 148, 304])
def test_searched_shape_gives_each_multiprocessor_one_tile(multiprocessors):
    m, n = gemm.full_wave(multiprocessors)
    assert (m % 128, n % 256, m // 128 * (n // 256)) == (0, 0, multiprocessors)


def integrity_findings(device):
    options = {"seconds": 0.3, "host_memory": 2**23}
    certificate = judge_probe_here("integrity", options, device.type)
    name = "cpu" if device.type == "cpu" else "gpu0"
    assert {finding.device for finding in certificate.findings} <= {name}
    assert certificate.verdict == ("fail" if certificate.findings else "pass")
    return {finding.metric for finding in certificate.findings}


def test_healthy_device_passes_integrity_every_time(device):
    assert [integrity_findings(device) for _ in range(3)] == [set()] * 3


def test_one_flipped_bit_in_one_replay_is_caught(device, monkeypatch):
    spoil_products(monkeypatch, lambda result, call: call == 2 and flip_bit(result))
    assert integrity_findings(device) == {"integrity.replay_mismatches"}


def test_wrong_value_that_repeats_is_caught(device, monkeypatch):
    spoil_products(monkeypatch, lambda result, _: flip_bit(result))
    assert integrity_findings(device) == {"integrity.wrong_values"}


def test_nan_that_repeats_is_counted(device, monkeypatch):
    spoil_products(monkeypatch, lambda result, _: result[3, 3].fill_(torch.nan))
    assert "integrity.nans" in integrity_findings(device)


def test_memory_bit_stuck_at_one_is_caught(device, monkeypatch):
    healthy = patterns.PatternTest.write

    def stuck(self, keys):
        healthy(self, keys)
        self.memory[-1, -1] |= 1 << 17

    monkeypatch.setattr(patterns.PatternTest, "write", stuck)
    assert integrity_findings(device) == {"integrity.memory_errors"}


def test_copy_that_changes_a_value_is_wrong(device):
    original = streams.random_array(2**22, device)
    copy = original.clone()
    streams.require_equal(copy, original, "a copy")
    flip_bit(copy)
    with pytest.raises(WrongResultError, match="changed 1 values"):
        streams.require_equal(copy, original, "a copy")


def test_streams_count_the_bytes_they_move(device):
    arrays = streams.Arrays(2**24, device, cap=0.01)
    assert (arrays.copy().moved, arrays.triad().moved) == (2 * 2**24, 3 * 2**24)
    read = arrays.read()
    assert read.moved == (2 if read.path == "torch dot" else 1) * 2**24
    assert bool(arrays.why_not_triton) == (device.type == "cpu")


def test_timing_ignores_a_slow_first_call_and_stops_at_its_cap(monkeypatch):
    now, costs = [0.0], iter([50.0] + [0.03, 0.05, 0.04] * 100)
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    timing = time_until_stable(lambda: now.append(now.pop() + next(costs)), torch.device("cpu"), 1)
    assert timing.seconds == pytest.approx(0.04)
    assert timing.samples in range(24, 27)
    assert timing.spread == pytest.approx(0.5)


def test_decoder_has_ten_billion_parameters_by_transformers_count():
    model = Llama(TINY, torch.float32, torch.device("cpu"))
    assert TINY.parameters == as_transformers(model).num_parameters()
    assert SMALL.parameters < 1e9 < 10e9 < TEN_BILLION.parameters < 10.3e9


def logit_errors(model, step, batch=1, prompt_tokens=31, steps=4):
    """Each generated token's logits against transformers', which runs in fp32 with no cache."""
    reference = as_transformers(model, torch.float32)
    tokens = torch.randint(model.shape.vocabulary, (batch, prompt_tokens), device=model.device)
    sequences = Sequences(model, batch, 64 * (prompt_tokens // 64 + 2))
    logits, errors = sequences.prefill(tokens), []
    for _ in range(steps):
        errors.append(relative_error(logits, reference(tokens).logits[:, -1]))
        tokens = torch.cat([tokens, sequences.token], 1)
        logits = step(sequences)
    return errors


@pytest.mark.parametrize("batch", [1, 3])
def test_decoder_logits_match_transformers(device, batch):
    torch.set_float32_matmul_precision("highest")
    assert max(logit_errors(Llama(TINY, torch.float32, device), Sequences.step, batch)) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype", "limit"),
    [(SMALL, torch.float32, 1e-4), (SMALL, torch.half, 5e-3), (TEN_BILLION, torch.bfloat16, 0.05)],
)
def test_fused_logits_match_transformers(shape, dtype, limit):
    from infrabench.kernels.triton_decode import fused_step

    torch.set_float32_matmul_precision("highest")
    torch.cuda.empty_cache()
    model = Llama(shape, dtype, torch.device("cuda:0"))
    assert max(logit_errors(model, fused_step, prompt_tokens=799)) < limit


@pytest.mark.gpu
def test_kernel_that_disagrees_with_torch_is_not_used(monkeypatch):
    from infrabench.kernels import triton_decode

    model = Llama(SMALL, torch.bfloat16, torch.device("cuda:0"))
    assert not Generation(model, 16, 8).why_not_triton
    monkeypatch.setattr(triton_decode, "fused_step", lambda sequences: -sequences.step())
    generation = Generation(model, 16, 8)
    assert "differs" in generation.why_not_triton
    assert generation.per_token().seconds > 0


@pytest.mark.gpu
def test_uuid_from_the_driver_is_torchs():
    assert str(torch.cuda.get_device_properties(0).uuid) == driver_uuid(0)


@pytest.mark.gpu
def test_nccl_group_of_one_runs_every_operation():
    with collectives.joined(
        torch.distributed.HashStore(), "all", 0, 1, torch.device("cuda:0"), 60
    ) as group:
        for operation in COLLECTIVES:
            assert group.measure(operation, 2**30, 0.02)[0] == 2**30
        assert group.exchange(None, 2**20, 0.01).samples >= 3
        assert group.transport()["backend"] == "nccl"
    assert b"Using network" in os.pread(collectives._nccl_log(), 2**20, 0)


def in_triton_interpreter():
    from infrabench.kernels import triton_stream
    from infrabench.kernels.triton_decode import fused_step

    for dtype, limit in ((torch.float32, 1e-4), (torch.half, 5e-3)):
        model = Llama(Architecture(1, 64, 96, 4, 2, 32), dtype, torch.device("cpu"))
        assert max(logit_errors(model, fused_step)) < limit
    words = torch.randint(-(2**31), 2**31, (3 * triton_stream.READ_BLOCK,), dtype=torch.int32)
    copy = torch.zeros_like(words)
    triton_stream.copy(words, copy)
    assert torch.equal(copy, words)
    assert torch.equal(triton_stream.block_sums(words), words.view(3, -1).sum(1).int())


def test_triton_kernels_match_their_references_in_the_interpreter():
    code = "from tests.test_kernels import in_triton_interpreter as check; check()"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
def test_triton_kernels_compile_for_sm_90():
    import triton
    from triton.backends.compiler import GPUTarget

    from infrabench.kernels import triton_decode as decode
    from infrabench.kernels import triton_stream as stream

    fused = (4096, *decode.GATE_UP[:2], True, True, True)
    for kernel, types, constants in (
        (decode.matvec_kernel, ["*bf16"] * 4 + ["i32", "fp32"], fused),
        (decode.attend_kernel, ["*bf16"] * 5 + ["*i64", "*fp32", "*fp32", "i32"], (32, 8, 128, 32)),
        (decode.merge_kernel, ["*fp32", "*fp32", "*bf16", "i32"], (128, 32)),
        (stream.read_kernel, ["*i32"] * 2, (stream.READ_BLOCK,)),
        (stream.copy_kernel, ["*i32"] * 2, (stream.COPY_BLOCK,)),
    ):
        names = kernel.arg_names
        signature = dict(zip(names, types + ["constexpr"] * len(constants), strict=True))
        values = dict(zip(names[len(types) :], constants, strict=True))
        source = triton.compiler.ASTSource(kernel, signature, values)
        assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
