"""infrabench collector"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from infrabench.cli.flags import Advertise, BesideDcgm, ConfigFile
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
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For Prometheus; on loopback with no host.")
    ] = ":9477",
    beside_dcgm: BesideDcgm = False,
    config: ConfigFile = None,
    tokens_from: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take the tokens from the join files here.")
    ] = None,
    tls_cert: Annotated[Path | None, _pem("The site's certificate, in place of our own.")] = None,
    tls_key: Annotated[Path | None, _pem("Its key.")] = None,
    tls_ca: Annotated[Path | None, _pem("Its authority, unless the nodes trust it.")] = None,
) -> None:
    """Run a standing collector for agents to join."""
    import logging
    from functools import partial

    import uvloop

    from infrabench.cli.config import load_config
    from infrabench.cli.daemon import make_state_directory, run_until_stopped
    from infrabench.cli.keeper import Keeper
    from infrabench.cli.venues import allow_many_connections, own_hub
    from infrabench.collectors.server import secure_server
    from infrabench.report.prometheus import serving_metrics

    tls = _site_tls(tls_cert, tls_key, tls_ca, advertise) if tls_cert or tls_key or tls_ca else None
    settings = load_config(config)
    make_state_directory(state)
    allow_many_connections()

    async def serve() -> None:
        async with own_hub(state) as hub:
            keeper = Keeper(hub, settings)
            hub.resume_interrupted()
            with serving_metrics(
                metrics, partial(keeper.fleet.pages, beside_dcgm=beside_dcgm)
            ) as url:
                async with secure_server(hub, state, listen, advertise, tls, tokens_from) as gate:
                    keeper.fleet.names = gate.keys
                    where = ", ".join(gate.joins["agent"].addresses)
                    logging.info(
                        "listening at %s, and %s; the join files are in %s", where, url, state
                    )
                    await keeper.run()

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
