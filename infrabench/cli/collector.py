"""infrabench collector"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from infrabench.cli.flags import Advertise
from infrabench.core.errors import InputError

if TYPE_CHECKING:
    from infrabench.collectors.credentials import Tls


def _pem(help: str) -> object:
    return typer.Option(metavar="PEM", help=help)


def collector(
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="For its keys, its runs and the two join files.")
    ],
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = ":7443",
    advertise: Advertise = None,
    tls_cert: Annotated[Path | None, _pem("The site's certificate, in place of our own.")] = None,
    tls_key: Annotated[Path | None, _pem("Its key.")] = None,
    tls_ca: Annotated[Path | None, _pem("Its authority, unless the nodes trust it.")] = None,
) -> None:
    """Run a standing collector for agents to join."""
    import logging

    import uvloop

    from infrabench.cli.daemon import make_state_directory, run_until_stopped
    from infrabench.cli.venues import allow_many_connections, own_hub
    from infrabench.collectors.server import secure_server

    tls = _site_tls(tls_cert, tls_key, tls_ca, advertise) if tls_cert or tls_key or tls_ca else None
    make_state_directory(state)
    allow_many_connections()

    async def serve() -> None:
        import asyncio

        async with own_hub(state) as hub:
            hub.resume_interrupted()
            async with secure_server(hub, state, listen, advertise, tls) as gate:
                where = ", ".join(gate.joins["agent"].addresses)
                logging.info("listening at %s; agent.join and admin.join are in %s", where, state)
                await asyncio.Event().wait()

    run_until_stopped(serve(), uvloop.run)


def _site_tls(cert: Path | None, key: Path | None, ca: Path | None, advertise: str | None) -> "Tls":
    import ssl

    from infrabench.collectors.credentials import Tls
    from infrabench.core.settings import blaming

    if not (cert and key and advertise):
        raise InputError(
            "a site's certificate needs --tls-cert, --tls-key and its name as --advertise"
        )
    with blaming(f"{cert} with {key}"):
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    with blaming(ca):
        authority = ca.read_text() if ca else ""
    return Tls(key.read_bytes(), cert.read_bytes(), authority, advertise.partition(":")[0])
