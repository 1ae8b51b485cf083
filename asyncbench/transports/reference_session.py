"""The HTTP session under the aiobotocore transport, which adds the instants that we measure."""

from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

import aiohttp
from aiobotocore.httpsession import AIOHTTPSession

from asyncbench.core import limits
from asyncbench.core.call import Call, Listener
from asyncbench.transports.route import Route


@dataclass
class Attempt:
    call: Call
    listener: Listener
    route: Route
    extra_headers: dict[str, str]
    connecting_since: int = 0


current_attempt: ContextVar[Attempt] = ContextVar("attempt")


class Answered(BaseException):
    """Takes the response out of botocore unread; it would buffer errors and drop stream faults."""


class TimedSession(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore's own session follows redirects and cannot tell when a request left."""

    _timed: aiohttp.ClientSession | None = None

    async def send(self, request: Any) -> None:
        route = current_attempt.get().route
        if self._timed is None:
            self._timed = _traced_session(route)
        proxy = route.proxy
        login = (
            {"Proxy-Authorization": f"Basic {proxy.basic_login}"} if proxy and proxy.login else {}
        )
        headers = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        try:
            response = await self._timed.request(
                request.method,
                request.url,
                data=request.body,
                headers=headers if route.address.is_tls else headers | login,
                proxy=proxy.origin if proxy else None,
                proxy_headers=login,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise Answered(error) from None
        raise Answered(response)

    async def __aexit__(self, *details: object) -> None:
        if self._timed:
            await self._timed.close()
        await super().__aexit__(*details)


def _traced_session(route: Route) -> aiohttp.ClientSession:
    async def connecting(*_: Any) -> None:
        current_attempt.get().connecting_since = perf_counter_ns()

    async def connected(*_: Any) -> None:
        attempt = current_attempt.get()
        attempt.call.waited = perf_counter_ns() - attempt.connecting_since
        attempt.listener.connected(attempt.call.waited)

    async def sent(*_: Any) -> None:
        current_attempt.get().call.sent = perf_counter_ns()

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_start.append(connecting)
    trace.on_connection_create_end.append(connected)
    trace.on_request_headers_sent.append(sent)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=route.tls or True, keepalive_timeout=10),
        timeout=aiohttp.ClientTimeout(),
        skip_auto_headers=("Content-Type", "Accept", "Accept-Encoding"),
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=limits.RESPONSE_HEAD_BYTES,
        trace_configs=[trace],
    )
