"""The collector's certificate, the two tokens, and each node's key."""

import hashlib
import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from infrabench.collectors.service import RefusedError
from infrabench.collectors.store import Store
from infrabench.core.files import write_whole
from infrabench.core.hostlist import MAX_NODES, NODE_NAME
from infrabench.core.records import encode
from infrabench.wire.join import KEY, NODE, OLD_KEY, TOKEN, Join, Role, read_join

OWN_NAME = "infrabench-collector"
LEAST_KEY_LENGTH = 32


@dataclass(frozen=True)
class Tls:
    key: bytes
    chain: bytes
    authority: str
    server_name: str

    def __repr__(self) -> str:
        return f"Tls({self.server_name})"


def own_tls(state: Path) -> Tls:
    """Join files pin this certificate. It is valid at all dates, as clocks can be wrong."""
    path = state / "tls.pem"
    if not path.exists():
        write_whole(path, _self_signed(), secret=True)
    key, marker, rest = path.read_bytes().partition(b"-----BEGIN CERTIFICATE-----")
    return Tls(key, marker + rest, (marker + rest).decode(), OWN_NAME)


def _self_signed() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, OWN_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(OWN_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _matches(shown: str, digest: str) -> bool:
    return hmac.compare_digest(_digest(shown), digest)


class Gate:
    """The tokens live in the join files, and only digests of the nodes' keys in the store."""

    def __init__(
        self, state: Path, store: Store, tls: Tls, addresses: list[str], tokens: Path | None
    ) -> None:
        self._state, self._store, self._tls, self._addresses = state, store, tls, addresses
        self.keys = store.node_keys()
        self.joins: dict[Role, Join] = {}
        for role in get_args(Role):
            path = (tokens or state) / f"{role}.join"
            self.issue(role, read_join(path, role).token if tokens or path.exists() else "")

    def issue(self, role: Role, token: str = "") -> None:
        join = Join(
            role=role,
            addresses=self._addresses,
            server_name=self._tls.server_name,
            authority=self._tls.authority,
            token=token or secrets.token_urlsafe(32),
        )
        write_whole(self._state / f"{role}.join", encode(join) + b"\n", secret=True)
        self.joins[role] = join

    def holds_token(self, role: Role, metadata: Mapping[str, str]) -> bool:
        return _matches(metadata.get(TOKEN, ""), _digest(self.joins[role].token))

    def identify(self, metadata: Mapping[str, str]) -> str:
        node, key = metadata.get(NODE, ""), metadata.get(KEY, "")
        if not NODE_NAME.fullmatch(node) or len(key) < LEAST_KEY_LENGTH:
            raise RefusedError("an agent needs a node's name and a key")
        bound = self.keys.get(node, "")
        if bound and _matches(key, bound):
            return node
        if not (bound and _matches(metadata.get(OLD_KEY, ""), bound)):
            if not self.holds_token("agent", metadata):
                raise RefusedError(
                    "the join token is wrong or was rotated; get the current agent.join"
                )
            if bound:
                raise RefusedError(
                    f"the name is bound to another key; `nodes --forget {node}` frees it"
                )
            if len(self.keys) >= MAX_NODES:
                raise RefusedError(f"the collector holds its limit of {MAX_NODES:,} nodes")
        self._store.bind(node, _digest(key))
        self.keys[node] = _digest(key)
        return node

    def forget(self, node: str) -> None:
        self._store.bind(node, None)
        del self.keys[node]
