"""Works out how to reach the target: address, proxy, TLS trust and credentials."""

import asyncio
import os
import ssl
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import PlannedTarget
from asyncbench.transports.credentials import AwsAccess
from asyncbench.wire.address import Address
from asyncbench.wire.failures import redact
from asyncbench.wire.sigv4 import Credentials

_CHECK_EVERY_S = 0.05
_EXPIRY_MARGIN_S = 0.25  # stopping this early spares the figures a burst of refusals
_REMEMBERED = 8


@dataclass
class Route:
    """How to reach one target."""

    address: Address
    proxy: Address | None
    tls: ssl.SSLContext | None
    region: str = ""
    credentials: Credentials | None = None
    access: AwsAccess | None = None
    _previous: deque[Credentials] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))

    def secrets(self) -> list[str]:
        found: list[str | None] = []
        for each in filter(None, [*self._previous, self.credentials]):
            found += [each.access_key, each.secret_key, each.token]
        if self.proxy and self.proxy.login:
            found += [self.proxy.login.partition(":")[2], self.proxy.basic_login]
        return [secret for secret in found if secret]

    def keys_expired(self) -> None:
        if self.access:
            self.access.refused()

    async def watch_credentials(
        self, use: Callable[[Credentials], None], halt: Callable[[Note], None]
    ) -> None:
        """Passes renewed credentials to `use`, until it is cancelled or they expire."""
        while self.access and self.credentials:
            if self.access.credentials != self.credentials:
                self._previous.append(self.credentials)
                self.credentials = self.access.credentials
                use(self.credentials)
            if time.time() > self.access.expires_at - _EXPIRY_MARGIN_S:
                renewal_error = redact(self.access.renewal_error, self.secrets())
                cause = f" ({renewal_error})" if renewal_error else ""
                message = (
                    f"The AWS credentials ran out and could not be renewed{cause}. Log in again; "
                    "for a long run, use a profile that can renew them."
                )
                halt(Note("credentials_expired", message))
                return
            await asyncio.sleep(_CHECK_EVERY_S)


class Routes:
    """Makes routes, and keeps their credentials and TLS contexts from one run to the next."""

    def __init__(self) -> None:
        self._access: dict[tuple[str | None, ...], AwsAccess] = {}
        self._contexts: dict[tuple[object, ...], ssl.SSLContext] = {}

    async def to(self, target: PlannedTarget) -> Route:
        """The route to a target. Raises StartError."""
        if target.simulator_keys:
            address = Address.parse(target.origin or target.endpoint_url or "")
            credentials = Credentials(*target.simulator_keys) if target.endpoint else None
            return Route(address, None, None, target.region or "us-east-1", credentials)
        access = await self._aws_access(target) if target.endpoint else None
        address = _parse(access.endpoint_url if access else target.origin or "", "The target's URL")
        route = Route(address, _proxy_for(target, address), None)
        if access:
            route.access = access
            route.region, route.credentials = access.region, access.credentials
        if address.is_tls or (route.proxy and route.proxy.is_tls):
            bundle = (
                target.ca_bundle
                or (access.ca_bundle if access else os.environ.get("AWS_CA_BUNDLE"))
                or os.environ.get("REQUESTS_CA_BUNDLE")
                or None
            )
            trust = (bundle, target.ca_pem, target.verify, access is None)
            if trust not in self._contexts:
                self._contexts[trust] = await asyncio.to_thread(_tls_context, *trust)
            route.tls = self._contexts[trust]
        return route

    async def close(self) -> None:
        while self._access:
            await self._access.popitem()[1].close()

    async def _aws_access(self, target: PlannedTarget) -> AwsAccess:
        identity = (target.profile, target.region, target.endpoint_url)
        known = self._access.get(identity)
        if known and not known.is_usable:
            await self._access.pop(identity).close()
        if identity not in self._access:
            self._access[identity] = AwsAccess(target)
        await self._access[identity].ready()
        return self._access[identity]


def _parse(url: str, what: str) -> Address:
    try:
        return Address.parse(url)
    except ValueError as error:
        raise StartError(f"{what} cannot be used: {error}.") from None


def _proxy_for(target: PlannedTarget, address: Address) -> Address | None:
    if target.proxy is not None:
        return _parse(target.proxy, "target.proxy") if target.proxy else None
    from urllib.request import getproxies, proxy_bypass

    url = getproxies().get(address.scheme)
    if not url or proxy_bypass(address.host_and_port) or proxy_bypass(address.host):
        return None
    return _parse(url, f"{address.scheme.upper()}_PROXY")


def _tls_context(
    bundle: str | None, pem: bytes | None, verify: bool, trust_system: bool
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    if bundle is None:
        from botocore.httpsession import get_cert_path

        bundle = get_cert_path(True)
        if trust_system:
            context.load_default_certs()
    try:
        if pem is not None:  # as a file, since `cadata` skips some kinds of certificate
            with TemporaryDirectory(prefix="asyncbench-") as folder:
                Path(folder, "ca.pem").write_bytes(pem)
                context.load_verify_locations(Path(folder, "ca.pem"))
        elif Path(bundle).is_dir():
            context.load_verify_locations(capath=bundle)
        else:
            context.load_verify_locations(bundle)
    except OSError as error:
        raise StartError(
            f"Cannot load the CA bundle {bundle}: {error.strerror}. "
            "Point target.ca_bundle or AWS_CA_BUNDLE at a PEM file."
        ) from None
    return context
