"""Where a server is, and the bytes of a request to it."""

import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from infrabench import __version__
from infrabench.core.errors import InputError

_ROUTES = re.compile(r"(/chat/completions|/completions|/models)?/*$")


@dataclass(frozen=True)
class Address:
    tls: bool
    host: str
    port: int
    base: str  # such as /v1
    query: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Takes the server's root, its base, or a route. Errors never repeat the URL."""
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            port, host = parts.port, (parts.hostname or "").encode("idna").decode()
        except ValueError:
            raise InputError("the endpoint has a bad host or port") from None
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", host):
            raise InputError("the endpoint must look like http://host:8000 or https://host/v1")
        if "@" in parts.netloc or re.search(r"key|token|secret|sig|pass", parts.query, re.I):
            raise InputError("keep secrets out of the endpoint's URL; set OPENAI_API_KEY instead")
        tls, path = parts.scheme == "https", quote(parts.path, safe="/%:@")
        base = _ROUTES.sub("", path, count=1) if path.strip("/") else "/v1"
        return cls(tls, host, port or (443 if tls else 80), base, quote(parts.query, safe="=&%"))

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.base}"

    def request(self, route: str, key: str, body: bytes | None = None) -> bytes:
        target = self.base + route + (self.query and f"?{self.query}")
        lines = [
            f"{'POST' if body else 'GET'} {target} HTTP/1.1",
            f"Host: {self.authority}",
            f"User-Agent: infrabench/{__version__}",
            "Accept-Encoding: identity",
            *([f"Authorization: Bearer {key}"] if key else []),
            *(["Content-Type: application/json", f"Content-Length: {len(body)}"] if body else []),
        ]
        return "\r\n".join([*lines, "", ""]).encode() + (body or b"")
