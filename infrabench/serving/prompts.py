"""What is asked: synthetic prompts that no cache has seen, or the user's own."""

import random
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import msgspec

from infrabench.core.errors import InputError
from infrabench.core.settings import blaming, read_text

MAX_FILE_BYTES = 256 * 2**20
Prompt = str | list[dict[str, Any]]  # text, or chat messages

# Each is one token after a space in the common tokenizers.
_WORDS = """
time year people way day man thing world life hand part child eye place work week case point
number group problem fact home water room mother area money story month book job word business
side kind head house service friend father power hour game line end member law car city name team
minute idea body back face level office door health person art war history party result change
morning reason research girl moment air teacher force music market sense plan interest field road
""".split()  # noqa: SIM905
_TASK = "Write a very long story that uses all of those words"


class _Line(msgspec.Struct):
    prompt: str = ""
    text: str = ""
    messages: list[dict[str, Any]] = []


def synthetic_prompts(tokens: int) -> Iterator[Prompt]:
    """Random from the first word, and seeded by the system, so that no two share a prefix."""
    task = _TASK.split() if tokens > 32 else []
    choices = random.Random().choices
    while True:
        yield " ".join(choices(_WORDS, k=tokens - len(task)) + task)


def read_prompts(path: Path, *, chat: bool) -> list[Prompt]:
    """JSON Lines: on each line a string, or an object with `prompt`, `text` or `messages`."""
    prompts: list[Prompt] = []
    decode = msgspec.json.Decoder(str | _Line).decode
    with blaming(path):
        for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
            if not line.strip():
                continue
            with blaming(f"line {number}"):
                row = decode(line)
                prompt = row if isinstance(row, str) else row.messages or row.prompt or row.text
                if not prompt:
                    raise InputError('it has no "prompt", "text" or "messages"')
                if not chat and not isinstance(prompt, str):
                    raise InputError('"messages" need the chat API')
            prompts.append(prompt)
        if not prompts:
            raise InputError("it holds no prompts")
    return prompts


def in_turns(prompts: list[Prompt], first: int, step: int) -> Iterator[Prompt]:
    return islice(cycle(prompts), first % len(prompts), None, step)
