"""The address of a target or a proxy."""

import base64
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str = ""
    login: str | None = field(default=None, repr=False)  # user:password, for a proxy

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parses a URL. A ValueError never quotes it, since it may hold a password."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise ValueError("its host or port is malformed") from None
        if parts.scheme not in _DEFAULT_PORTS or not host:
            raise ValueError("it must begin with http:// or https:// and name a host")
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        port = port or _DEFAULT_PORTS[parts.scheme]
        return cls(
            parts.scheme, host, port, parts.path.rstrip("/"), None if login == ":" else login
        )

    @property
    def is_tls(self) -> bool:
        return self.scheme == "https"

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host_header}"

    @property
    def basic_login(self) -> str | None:
        return self.login and base64.b64encode(self.login.encode()).decode()

    @property
    def proxy_login_line(self) -> str:
        return f"Proxy-Authorization: Basic {self.basic_login}\r\n" if self.login else ""
