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
from typing import TYPE_CHECKING

from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import PlannedTarget
from asyncbench.transports.aws.access import Access
from asyncbench.transports.aws.credentials import CredentialRefresher
from asyncbench.wire.address import Address
from asyncbench.wire.failures import redact
from asyncbench.wire.sigv4 import Credentials

if TYPE_CHECKING:
    from asyncbench.transports.aws.session import RuntimeAddress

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
    refresher: CredentialRefresher | None = None
    _previous: deque[Credentials] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))

    def secrets(self) -> list[str]:
        found: list[str | None] = []
        for each in filter(None, [*self._previous, self.credentials]):
            found += [each.access_key, each.secret_key, each.token]
        if self.proxy and self.proxy.login:
            found += [self.proxy.login.partition(":")[2], self.proxy.basic_login]
        return [secret for secret in found if secret]

    def keys_expired(self) -> None:
        if self.refresher:
            self.refresher.refused()

    async def watch_credentials(
        self, use: Callable[[Credentials], None], halt: Callable[[Note], None]
    ) -> None:
        """Passes renewed credentials to `use`, until it is cancelled or they expire."""
        while self.refresher and self.credentials:
            if self.refresher.credentials != self.credentials:
                self._previous.append(self.credentials)
                self.credentials = self.refresher.credentials
                use(self.credentials)
            if time.time() > self.refresher.expires_at - _EXPIRY_MARGIN_S:
                renewal_error = redact(self.refresher.renewal_error, self.secrets())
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
        self._addresses: dict[Access, RuntimeAddress] = {}
        self._refreshers: dict[Access, CredentialRefresher] = {}
        self._contexts: dict[tuple[object, ...], ssl.SSLContext] = {}

    async def to(self, target: PlannedTarget) -> Route:
        """The route to a target. Raises StartError."""
        if target.simulator_keys:
            address = Address.parse(target.origin or target.endpoint_url or "")
            credentials = Credentials(*target.simulator_keys) if target.endpoint else None
            return Route(address, None, None, target.region or "us-east-1", credentials)
        runtime = await self._runtime(Access.to(target)) if target.endpoint else None
        address = _parse(runtime.url if runtime else target.origin or "", "The target's URL")
        route = Route(address, _proxy_for(target, address), None)
        if address.is_tls or (route.proxy and route.proxy.is_tls):
            bundle = (
                target.ca_bundle
                or (runtime.ca_bundle if runtime else os.environ.get("AWS_CA_BUNDLE"))
                or os.environ.get("REQUESTS_CA_BUNDLE")
                or None
            )
            trust = (bundle, target.ca_pem, target.verify, runtime is None)
            if trust not in self._contexts:
                self._contexts[trust] = await asyncio.to_thread(tls_context, *trust)
            route.tls = self._contexts[trust]
        if runtime:  # last, so that short-lived credentials are still new
            route.refresher = await self._refresher(Access.to(target))
            route.region, route.credentials = runtime.region, route.refresher.credentials
        return route

    async def close(self) -> None:
        while self._refreshers:
            await self._refreshers.popitem()[1].close()

    async def _runtime(self, access: Access) -> "RuntimeAddress":
        if access not in self._addresses:
            self._addresses[access] = await asyncio.to_thread(_runtime_address, access)
        return self._addresses[access]

    async def _refresher(self, access: Access) -> CredentialRefresher:
        known = self._refreshers.get(access)
        if known and not known.is_usable:
            await self._refreshers.pop(access).close()
        if access not in self._refreshers:
            self._refreshers[access] = CredentialRefresher(access)
        await self._refreshers[access].ready()
        return self._refreshers[access]


def _runtime_address(access: Access) -> "RuntimeAddress":
    from asyncbench.transports.aws.session import runtime_address

    return runtime_address(access)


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


def tls_context(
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
