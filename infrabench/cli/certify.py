"""infrabench certify"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from infrabench.cli.flags import ConfigFile, Json, Profiles, names

RESULTS = Path("infrabench-results")


class LevelFlag(StrEnum):
    QUICK = "quick"
    FULL = "full"
    BURN_IN = "burn-in"


def certify(
    profile: Profiles = None,
    level: Annotated[
        LevelFlag | None,
        typer.Option(
            case_sensitive=False,
            help="quick (the default) takes under a minute, full about five, burn-in an hour.",
        ),
    ] = None,
    duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="Time under full load, such as 30m or 24h.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PROBE,...", help="Run only these probes.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="PROBE,...", help="Leave these probes out.")
    ] = None,
    storage: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Test storage under this directory, not the current one."),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Take token latency from this OpenAI-compatible server."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its model, if it serves several.")
    ] = None,
    model_parameters: Annotated[
        str | None, typer.Option(metavar="COUNT", help="That model's size, such as 70B.")
    ] = None,
    cards: Annotated[
        int | None,
        typer.Option(help="The accelerators behind it; adds a sweep for throughput per card."),
    ] = None,
    config: ConfigFile = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"Write the results here, not to {RESULTS}/RUN."),
    ] = None,
    json: Json = False,
) -> None:
    """Measure this machine and judge it."""
    from infrabench.cli.config import load_config, make_criteria, probe_options
    from infrabench.cli.measure import measure, this_node
    from infrabench.collectors.coordinator import new_run
    from infrabench.core.plan import Level
    from infrabench.probes.planning import make_plan

    settings = load_config(config)
    criteria = make_criteria(profile or [], settings)
    chosen: Level = level.value if level else settings.level or "quick"
    serve = {"endpoint": endpoint, "model": model, "model_parameters": model_parameters}
    flags: dict[str, dict[str, object]] = {
        "burn": {"duration": duration},
        "storage": {"path": storage},
        "serve": {**serve, "cards": cards},
    }
    overrides = probe_options(settings, criteria, flags)
    if "cards" in (served := overrides.get("serve", {})) and "rate" not in served:
        served.setdefault("sweep", True)
    if chosen == "burn-in" and settings.expect.burn_in:
        overrides.setdefault("burn", {}).setdefault("duration", settings.expect.burn_in)
    run = new_run(make_plan([this_node()], chosen, overrides, names(only), names(skip)))
    measure(run, criteria, out or RESULTS / run.id, as_json=json)
