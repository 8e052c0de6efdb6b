"""Stored results as users name them: certificates, their directories, or SuperBench's files."""

import re
from pathlib import Path

from infrabench.cli.superbench import Reader
from infrabench.core.baseline import Baseline, parse_baseline
from infrabench.core.certificate import MAX_BYTES, parse_certificate
from infrabench.core.errors import InputError
from infrabench.core.run import Run
from infrabench.core.settings import blaming, read_text


def read_run(files: list[Path]) -> Run:
    reader = Reader()
    for file in files:
        path = file / "certificate.json" if file.is_dir() else file
        with blaming(path):
            text = read_text(path, MAX_BYTES)
            if not re.search(r'"schema"\s*:\s*\d', text):
                reader.read(text)
            elif len(files) == 1:
                return parse_certificate(text)
            else:
                raise InputError("a certificate is judged alone; see also `compare` and --retest")
    return reader.run


def read_baseline(path: Path) -> Baseline:
    with blaming(path):
        return parse_baseline(read_text(path, 2**26))
