"""A certificate's files, its text and its exit status."""

import sys
import tempfile
from pathlib import Path
from typing import NoReturn

import msgspec
import typer

from infrabench.core.certificate import Certificate
from infrabench.core.records import encode
from infrabench.core.settings import blaming

EXIT_STATUS = {"pass": 0, "fail": 1, "incomplete": 3}
INDENT_UP_TO = 2**22  # bytes; nobody reads a larger certificate by eye


def prepare(out: Path | None) -> None:
    """Refuse an unusable directory before the run, and not after it."""
    if out:
        with blaming(f"cannot write results to {out} (choose another with --out)"):
            out.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=out) as trial:
                trial.write(bytes(4096))


def _write(path: Path, content: bytes) -> None:
    """A reader sees the old file or the whole new one."""
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_document(certificate: Certificate) -> bytes:
    """JSON with the verdict first."""
    first = ("schema", "verdict", "summary", "checks", "findings")
    fields = dict.fromkeys((*first, *certificate.__struct_fields__))
    document = encode({name: getattr(certificate, name) for name in fields})
    return (msgspec.json.format(document) if len(document) < INDENT_UP_TO else document) + b"\n"


def write_files(certificate: Certificate, out: Path) -> None:
    from infrabench.report.html import render_html
    from infrabench.report.junit import render_junit

    _write(out / "certificate.json", as_document(certificate))
    _write(out / "junit.xml", render_junit(certificate))
    _write(out / "report.html", render_html(certificate).encode())


def deliver(certificate: Certificate, out: Path | None, *, as_json: bool) -> NoReturn:
    status, note = EXIT_STATUS[certificate.verdict], ""
    if out:
        try:
            write_files(certificate, out)
            note = f"Report: {out / 'report.html'} (also certificate.json and junit.xml)"
        except OSError as error:
            status = status or EXIT_STATUS["incomplete"]
            note = f"error: the certificate could not be saved in {out}: {error.strerror}"
    if as_json:
        sys.stdout.buffer.write(as_document(certificate))
    else:
        from infrabench.report.terminal import print_certificate

        print_certificate(certificate)
    sys.stdout.flush()
    if note:
        print(note, file=sys.stderr)
    raise typer.Exit(status)
