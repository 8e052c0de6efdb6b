"""A memory test: fill, read back, invert, read back."""

import random

import torch
from torch import Tensor

_WORD = 8
_CHUNK_BYTES = {"cuda": 2**28, "cpu": 2**22}


class PatternTest:
    """Random words, keyed by chunk, so that two addresses on one cell disagree."""

    def __init__(self, size: int, device: torch.device) -> None:
        words = min(size, _CHUNK_BYTES[device.type]) // _WORD
        self._base = torch.empty(words, dtype=torch.int64, device=device).random_(-(2**63), None)
        self.memory = self._base.new_empty(size // _WORD // words, words)

    def write(self, keys: list[int]) -> None:
        for chunk, key in zip(self.memory, keys, strict=True):
            torch.bitwise_xor(self._base, key, out=chunk)

    def wrong_words(self, keys: list[int]) -> Tensor:
        counts = [
            torch.count_nonzero(torch.bitwise_xor(chunk, key) != self._base)
            for chunk, key in zip(self.memory, keys, strict=True)
        ]
        return torch.stack(counts).sum()

    def run(self, rounds: int) -> int:
        """Wrong words found. In each round every bit holds both values."""
        wrong = 0
        for _ in range(rounds):
            keys = [random.getrandbits(63) for _ in range(len(self.memory))]
            for pattern in (keys, [~key for key in keys]):
                self.write(pattern)
                wrong += int(self.wrong_words(pattern))
        return wrong
