"""A level and the user's choices become a plan."""

from collections.abc import Mapping, Sequence
from typing import get_args

from infrabench.core.errors import InputError
from infrabench.core.inventory import DeviceKind
from infrabench.core.plan import DEVICES, HEALTH, INVENTORY, PREFLIGHT, Level, Plan, Scope, Step
from infrabench.core.settings import blaming
from infrabench.probes.registry import BUILT_IN, READERS, load_probe, probe_names

Overrides = Mapping[str, Mapping[str, object]]


def make_step(name: str, level: Level, overrides: Overrides) -> Step:
    model = load_probe(name).options
    with blaming(f"probe {name}"):
        options = model.parse({**model.levels.get(level, {}), **overrides.get(name, {})})
    return Step(
        probe=name,
        options=options.model_dump(mode="json"),
        scope=model.scope,
        deadline=float(options.timeout or options.deadline()),
        expects={kind: [m.name for m in options.expects(kind)] for kind in get_args(DeviceKind)},
    )


def make_plan(
    nodes: list[str],
    level: Level,
    overrides: Overrides,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    *,
    remote: bool = False,
) -> Plan:
    """A `remote` plan starts with a preflight, and tests storage only at a named path."""
    for name in (*only, *skip):
        load_probe(name)
    for name in overrides:
        make_step(name, level, overrides)
    if needed := set(skip) & set(READERS):
        raise InputError(f"{needed.pop()} cannot be skipped")
    if set(only) <= set(BUILT_IN) and only:  # Looking for other packages' probes takes time.
        chosen = [name for name in BUILT_IN if name in only]
    elif only:
        chosen = [name for name in probe_names() if name in only]
    else:  # A probe that belongs to no level runs once it is given options.
        chosen = [
            n for n in probe_names() if level in load_probe(n).options.levels or n in overrides
        ]
    if remote and "storage" in chosen and not overrides.get("storage", {}).get("path"):
        if only:
            raise InputError("a cluster run writes only to a named path; give --storage DIR")
        chosen.remove("storage")
    steps = [make_step(name, level, overrides) for name in chosen if name not in skip]
    if not steps and not set(only) & set(READERS):
        raise InputError("--only and --skip leave no probe to run")
    # Importing torch takes seconds, so a plan that loads no device goes without it.
    uses_devices = not steps or any(step.uses_devices for step in steps)
    before, after = ([INVENTORY, DEVICES], [HEALTH]) if uses_devices else ([INVENTORY], [])
    if remote:
        before.insert(0, PREFLIGHT)
        planned = {step.probe: step.options for step in steps if step.scope is not Scope.ONCE}
        overrides = {**overrides, PREFLIGHT: {"steps": planned}}
    narrowed = [f"{word} {', '.join(n)}" for word, n in (("only", only), ("without", skip)) if n]
    return Plan(
        nodes=nodes,
        level=level,
        steps=[
            *(make_step(name, level, overrides) for name in before),
            *steps,
            *(make_step(name, level, overrides) for name in after),
        ],
        narrowed="; ".join(narrowed),
    )
