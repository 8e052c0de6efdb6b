"""infrabench judge"""

from pathlib import Path
from typing import Annotated

import typer

from infrabench.cli.flags import ConfigFile, Json, OptionalOut, Profiles


def judge(
    file: Annotated[Path, typer.Argument(help="A certificate.json, or the directory that has it.")],
    profile: Profiles = None,
    config: ConfigFile = None,
    out: OptionalOut = None,
    json: Json = False,
) -> None:
    """Judge a stored run again, by its own criteria or by others."""
    from infrabench.cli.config import load_config, make_criteria, with_profiles
    from infrabench.cli.deliver import deliver, prepare
    from infrabench.core.certificate import MAX_BYTES, parse_certificate
    from infrabench.core.settings import blaming, read_text
    from infrabench.judge import verdict

    path = file / "certificate.json" if file.is_dir() else file
    with blaming(path):
        stored = parse_certificate(read_text(path, MAX_BYTES))
    if config:
        criteria = make_criteria(profile or [], load_config(config))
    else:
        criteria = with_profiles(stored.criteria, profile) if profile else stored.criteria
    prepare(out)
    deliver(verdict.judge(stored, criteria), out, as_json=json)
