"""infrabench agent"""

from pathlib import Path
from typing import Annotated

import typer


def agent(
    join: Annotated[
        Path, typer.Option(metavar="FILE", help="The collector's agent.join; - is standard input.")
    ],
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the host's short name.")
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For its key and spool; by default ~/.local/state/infrabench/NODE."
        ),
    ] = None,
    storage: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Let runs test storage under this; repeatable."),
    ] = None,
    endpoint: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Let runs load this model server; repeatable."),
    ] = None,
    one_shot: Annotated[
        bool,
        typer.Option("--one-shot", help="Keep no state, and exit when the collector is gone."),
    ] = False,
) -> None:
    """Run this node's agent, which does what its collector plans."""
    import os
    from contextlib import ExitStack, closing

    from infrabench.agent.agent import Agent
    from infrabench.agent.joining import Identity, stay_connected
    from infrabench.agent.spool import Spool
    from infrabench.agent.workers import Workers
    from infrabench.cli.daemon import make_state_directory, run_until_stopped
    from infrabench.core.access import Access
    from infrabench.core.files import sole_user_of
    from infrabench.core.hostlist import check_name, this_node
    from infrabench.serving.address import Address
    from infrabench.wire.join import join_reader

    name, read_join = check_name(node or this_node()), join_reader(join, "agent")
    access = Access(
        paths=[str(path.absolute()) for path in storage or ()],
        endpoints=[str(Address.parse(url)) for url in endpoint or ()],
    )
    with ExitStack() as stack:
        if not (state or one_shot):
            home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
            state = Path(home, "infrabench", name)
        if state:
            make_state_directory(state)
            stack.enter_context(sole_user_of(state))
        identity = Identity(name, state and state / "key.json")
        spool = stack.enter_context(closing(Spool(state and state / "spool.db")))

        async def serve() -> None:
            async with Agent(Workers(access), spool).alive() as running:
                await stay_connected(running, identity, read_join, one_shot=one_shot)

        run_until_stopped(serve())
