"""infrabench certify"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from infrabench.cli.flags import (
    Advertise,
    BaselineFile,
    ConfigFile,
    Json,
    OptionalJoin,
    Profiles,
    names,
)
from infrabench.core.errors import InputError

if TYPE_CHECKING:
    from infrabench.core.plan import Level
    from infrabench.core.run import Run

_PLANNING = """profile level duration only skip storage endpoint model model_parameters cards
    config baseline"""
_LAUNCHING = "selector image mount launch_arg agent_command listen advertise"
IMAGE_PULL_SECONDS = 600


class LevelFlag(StrEnum):
    QUICK = "quick"
    FULL = "full"
    BURN_IN = "burn-in"


class LaunchFlag(StrEnum):
    SLURM = "slurm"
    SSH = "ssh"
    KUBERNETES = "kubernetes"


def _flag(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def certify(
    profile: Profiles = None,
    level: Annotated[
        LevelFlag | None,
        typer.Option(
            case_sensitive=False,
            help="quick (the default) takes under a minute, full about five, burn-in an hour.",
        ),
    ] = None,
    duration: Annotated[str | None, _flag("TIME", "Time under full load, as 30m or 24h.")] = None,
    only: Annotated[list[str] | None, _flag("PROBE,...", "Run only these probes.")] = None,
    skip: Annotated[list[str] | None, _flag("PROBE,...", "Leave these probes out.")] = None,
    storage: Annotated[
        Path | None,
        _flag("DIR", "Test storage here. On one machine the default is the current directory."),
    ] = None,
    endpoint: Annotated[
        str | None, _flag("URL", "Take token latency from this OpenAI-compatible server.")
    ] = None,
    model: Annotated[str | None, _flag("NAME", "Its model, if it serves several.")] = None,
    model_parameters: Annotated[str | None, _flag("COUNT", "That model's size, as 70B.")] = None,
    cards: Annotated[
        int | None, _flag("N", "The accelerators behind it; adds a sweep for throughput per card.")
    ] = None,
    config: ConfigFile = None,
    baseline: BaselineFile = None,
    out: Annotated[
        Path | None, _flag("DIR", "Write the results here, not to infrabench-results/RUN.")
    ] = None,
    json: Json = False,
    join: OptionalJoin = None,
    launch: Annotated[
        LaunchFlag | None,
        typer.Option(
            case_sensitive=False, help="Start an agent on each node, and remove them afterwards."
        ),
    ] = None,
    nodes: Annotated[
        str | None, _flag("LIST", "As gpu[001-128], or a host file; for Slurm also a count.")
    ] = None,
    selector: Annotated[str | None, _flag("LABELS", "Kubernetes: choose nodes by label.")] = None,
    image: Annotated[str | None, _flag("NAME", "Run the agents in this container.")] = None,
    mount: Annotated[
        list[str] | None,
        _flag("FROM[:TO]", "A host directory, or a Kubernetes claim, to mount in it; repeatable."),
    ] = None,
    launch_arg: Annotated[
        list[str] | None,
        _flag(
            "FLAG", "Passed to srun, ssh or kubectl, as --launch-arg=--partition=gpu; repeatable."
        ),
    ] = None,
    agent_command: Annotated[
        str | None, _flag("COMMAND", "How a node runs infrabench; by default as this machine does.")
    ] = None,
    listen: Annotated[str | None, _flag("HOST:PORT", "Where launched agents connect.")] = None,
    advertise: Advertise = None,
    wait: Annotated[
        str | None, _flag("TIME", "For an absent agent: 45s, or 10m with --image.")
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="With --join: print the run's id and leave it running.")
    ] = False,
    resume: Annotated[
        str | None, _flag("RUN", "Finish a run: its results directory, or with --join its id.")
    ] = None,
    retest: Annotated[
        str | None,
        _flag("RUN", "Test its bad nodes, or --nodes, again, into the same certificate."),
    ] = None,
    replace: Annotated[
        str | None, _flag("LIST", "With --retest: the nodes that new ones take the place of.")
    ] = None,
) -> None:
    """Measure this machine or a cluster, and judge it."""
    flags = dict(locals())
    _refuse_mixtures({name for name, value in flags.items() if value})

    from infrabench.cli.measure import Earlier, Order, measure
    from infrabench.cli.venues import Launching
    from infrabench.core.hostlist import read_nodes, this_node

    count = int(nodes) if nodes and nodes.isdecimal() and launch is LaunchFlag.SLURM else None
    named = read_nodes(nodes) if nodes and count is None else None
    launching = (
        None
        if launch is None
        else Launching(
            how=launch.value,
            count=count,
            selector=selector,
            image=image,
            mounts=mount or [],
            arguments=launch_arg or [],
            agent_command=agent_command,
            listen=listen or ":0",
            advertise=advertise,
        )
    )
    run: Run | Earlier
    if earlier := resume or retest:
        run = Earlier(earlier, bool(retest), named, read_nodes(replace) if replace else [])
    else:
        run = _new_run(named or [] if join or launch else [this_node()], flags)
    measure(Order(run, out, join, launching, detach=detach), as_json=json)


def _refuse_mixtures(given: set[str]) -> None:
    def spelt(names: set[str]) -> str:
        return " or ".join(f"--{name.replace('_', '-')}" for name in sorted(names))

    for flags, others in (
        ("join", "launch"),
        ("resume", f"retest nodes wait {_PLANNING}"),
        ("retest", f"wait {_PLANNING}"),
    ):
        if flags in given and (clash := given & set(others.split())):
            raise InputError(f"--{flags} cannot be combined with {spelt(clash)}")
    for flags, others in (
        (_LAUNCHING, "launch"),
        ("nodes wait", "join launch"),
        ("detach", "join"),
        ("replace", "retest"),
        ("join", "nodes resume retest"),
    ):
        if (needy := given & set(flags.split())) and not given & set(others.split()):
            raise InputError(f"{spelt({min(needy)})} needs {spelt(set(others.split()))}")


def _new_run(nodes: list[str], flags: dict[str, Any]) -> "Run":
    from infrabench.cli.config import load_config, make_criteria, probe_options
    from infrabench.cli.stored import read_baseline
    from infrabench.core import units
    from infrabench.core.run import Run
    from infrabench.probes.planning import make_plan

    config = load_config(flags["config"])
    criteria = make_criteria(flags["profile"] or [], config)
    criteria.baseline = read_baseline(flags["baseline"]) if flags["baseline"] else None
    level: Level = flags["level"].value if flags["level"] else config.level or "quick"
    criteria.level = criteria.level and level  # --level overrides the config's.
    serve = {name: flags[name] for name in ("endpoint", "model", "model_parameters", "cards")}
    given = {"burn": {"duration": flags["duration"]}, "storage": {"path": flags["storage"]}}
    options = probe_options(config, criteria, given | {"serve": serve})
    if "cards" in (served := options.get("serve", {})) and "rate" not in served:
        served.setdefault("sweep", True)
    if level == "burn-in" and config.expect.burn_in:
        options.setdefault("burn", {}).setdefault("duration", config.expect.burn_in)
    remote = bool(flags["join"] or flags["launch"])
    only, skip = names(flags["only"]), names(flags["skip"])
    plan = make_plan(
        nodes, level, options, only, skip, remote=remote, shared=config.fabric.model_dump()
    )
    config.fabric.describe(plan)
    for flag, probe in (("storage", "storage"), ("endpoint", "serve"), ("duration", "burn")):
        if flags[flag] and not (plan.has(probe) or (flag == "storage" and plan.has("soak"))):
            raise InputError(f"--{flag} is for the probe {probe}, which this run leaves out")
    if flags["wait"] or flags["image"]:
        plan.patience = units.parse(flags["wait"] or IMAGE_PULL_SECONDS, units.SECONDS)
    return Run.new(plan, criteria)
