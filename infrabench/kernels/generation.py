"""Timed generation with the built-in decoder."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from infrabench.core.errors import WrongResultError
from infrabench.core.timing import Timing
from infrabench.kernels.devices import free_memory
from infrabench.kernels.gemm import supports
from infrabench.kernels.llama import SMALL, TEN_BILLION, Llama, Sequences
from infrabench.kernels.optional import why_not_triton
from infrabench.kernels.timing import as_graph, time_calls, time_until_stable

_TOKENS_PER_SAMPLE = 4
_WORKING_MEMORY = 3 * 2**30  # activations, graph pools and library workspaces
_CACHE_ALIGNMENT = 64  # attention kernels want a cache length that is a multiple of this
# Two bf16 routes through 42 layers differ by about 0.025; a wrong kernel by about 1.
_LOGIT_TOLERANCE = 0.1


def largest_model(device: torch.device) -> Llama:
    if device.type == "cpu":
        return Llama(SMALL, torch.float32, device)
    dtype = torch.bfloat16 if supports("bf16", device) else torch.float16
    fits = free_memory(device) > TEN_BILLION.parameters * dtype.itemsize + _WORKING_MEMORY
    return Llama(TEN_BILLION if fits else SMALL, dtype, device)


def relative_error(result: Tensor, reference: Tensor) -> float:
    return float((result.double() - reference.double()).norm() / reference.double().norm())


class Generation:
    def __init__(self, model: Llama, input_tokens: int, output_tokens: int) -> None:
        self.model, self._output_tokens = model, output_tokens
        self._prompt = torch.randint(model.shape.vocabulary, (1, input_tokens), device=model.device)
        needed = input_tokens + output_tokens + 2 * _TOKENS_PER_SAMPLE
        self._length = needed + -needed % _CACHE_ALIGNMENT
        self._single = Sequences(model, 1, self._length)
        self.why_not_triton = why_not_triton(model.device, self._triton_agrees)

    def _fused_step(self) -> Tensor:
        from infrabench.kernels.triton_decode import fused_step

        return fused_step(self._single)

    def _triton_agrees(self) -> bool:
        logits = []
        for step in (self._single.step, self._fused_step):
            self._single.prefill(self._prompt)
            logits.append(step())
        return relative_error(logits[1], logits[0]) < _LOGIT_TOLERANCE

    def first_token(self, cap: float) -> Timing:
        prefill = partial(self._single.prefill, self._prompt)
        return time_until_stable(prefill, self.model.device, cap)

    def per_token(self) -> Timing:
        self._single.prefill(self._prompt)
        step = self._single.step if self.why_not_triton else self._fused_step
        return self._time_steps(step, self._output_tokens)

    def fits(self, batch: int) -> bool:
        if self.model.device.type == "cpu":
            return batch <= 16
        return batch * self._single.cache.nbytes + _WORKING_MEMORY < free_memory(self.model.device)

    def per_batched_step(self, batch: int) -> Timing:
        """Every sequence continues the one prompt from a first token of its own."""
        self._single.prefill(self._prompt)
        sequences = Sequences(self.model, batch, self._length)
        sequences.cache.copy_(self._single.cache)
        sequences.position.copy_(self._single.position)
        sequences.token.random_(self.model.shape.vocabulary)
        return self._time_steps(sequences.step, min(self._output_tokens, 3 * _TOKENS_PER_SAMPLE))

    def _time_steps(self, step: Callable[[], Tensor], tokens: int) -> Timing:
        device = self.model.device
        replay = as_graph(step, device)
        replay()
        samples = [
            time_calls(replay, device, _TOKENS_PER_SAMPLE)
            for _ in range(tokens // _TOKENS_PER_SAMPLE)
        ]
        if not replay().isfinite().all():
            raise WrongResultError("the decoder produced NaN or infinite logits")
        return Timing.mean(samples)
