"""The aiobotocore transport: slow, but AWS's own code, so the native one must agree with it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any
from weakref import WeakValueDictionary

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.session import AioSession
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError

from asyncbench.core import limits
from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.plan import Plan, RequestKind
from asyncbench.core.units import KIB
from asyncbench.transports.aiohttp_connector import ConnectionUse, Connector
from asyncbench.transports.aws.session import GivenCredentials
from asyncbench.transports.failures import (
    CLOSED,
    RACE_WINDOW_NS,
    RESET,
    STALE,
    DialError,
    dial_failure,
    tunnel_failure,
)
from asyncbench.transports.http.dial_limiter import ReconnectBackoff
from asyncbench.transports.http.dialer import Dialer
from asyncbench.transports.http.silent_close import ReplyType, SilentCloses
from asyncbench.transports.route import Route
from asyncbench.transports.tasked import TaskedTransport
from asyncbench.wire.encoder import asks_to_close, body_of, headers_of
from asyncbench.wire.eventstream import BrokenStream
from asyncbench.wire.failures import BODY_UNREAD, HEAD_TOO_LONG, not_http
from asyncbench.wire.headers import HeadSummary
from asyncbench.wire.readers.base import end_stream
from asyncbench.wire.readers.choice import body_reader

_TOO_LONG = ("Too many headers", "Got more than")  # aiohttp tells these apart only in words
_SLICE = 64 * KIB
_SHORTEST_HEADER_BYTES = 16
# The route has resolved everything already, so this session must read no profile of its own.
_NO_PROFILE = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


@dataclass
class _Attempt:
    call: Call
    listener: Listener
    route: Route
    reconnect_backoff: ReconnectBackoff
    closes: SilentCloses
    use: ConnectionUse = field(default_factory=ConnectionUse)
    extra_headers: dict[str, str] = field(default_factory=dict)
    dialed_at: int = 0  # it stays 0 on a connection that was kept alive
    transport: asyncio.Transport | None = None  # until another attempt takes it over


_current_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Intercepted(BaseException):
    """Carries the response out of botocore, which would buffer errors and drop stream faults."""


class AiobotocoreTransport(TaskedTransport):
    def __init__(self, plan: Plan, route: Route) -> None:
        super().__init__()
        self._plan, self._route = plan, route
        self._stack = AsyncExitStack()
        self._reconnect_backoff = ReconnectBackoff()
        self.secrets, self.keys_expired = route.secrets, route.keys_expired

    async def open(self, listener: Listener) -> None:
        self.listener = listener
        self._closes = SilentCloses(listener, has_streams=self._plan.metadata.streams)
        route = self._route
        try:
            (await Dialer(route).dial()).transport.abort()
        except DialError as error:
            raise error.as_start_error() from None
        session = AioSession(session_vars=_NO_PROFILE)
        session.register_component(
            "credential_provider", GivenCredentials(lambda: route.credentials)
        )
        # The defaults (ten connections, five attempts) would skew a run.
        config = AioConfig(
            max_pool_connections=0,
            retries={"total_max_attempts": 1},
            parameter_validation=False,
            defaults_mode="legacy",
            use_fips_endpoint=False,
            use_dualstack_endpoint=False,
            proxies={},
            http_session_cls=_TimedSession,
        )
        client = session.create_client(
            "sagemaker-runtime",
            region_name=route.region,
            endpoint_url=route.address.origin + route.address.path,
            verify=True,  # the route has chosen what to trust
            config=config,
        )
        self._client = await self._stack.enter_async_context(client)
        self._client.meta.events.register("before-sign", _add_extra_headers)
        self._parameters = {
            stream: _parameters_by_header(self._client, stream) for stream in (False, True)
        }
        watcher = asyncio.create_task(route.watch_credentials(lambda _: None, listener.halt))
        self._stack.push_async_callback(cancel_all, [watcher])

    async def close(self) -> None:
        await super().close()
        await self._stack.aclose()

    def send(self, call: Call) -> None:
        if self._plan.metadata.streams:
            call.extend()  # the attempt then shares it, and the engine sees tokens as they come
        super().send(call)

    async def attempt(self, call: Call) -> Failure | None:
        kind, body, model = call.resolve(self._plan)
        endpoint = self._plan.endpoint_of(kind)
        arguments = {"EndpointName": endpoint, "Body": body_of(call, kind, body, model)}
        attempt = _Attempt(call, self.listener, self._route, self._reconnect_backoff, self._closes)
        headers = headers_of(self._plan, kind, body, model)
        attempt.use.keep_alive = not asks_to_close(headers)
        for name, value in headers.items():
            if parameter := self._parameters[kind.stream].get(name.lower()):
                arguments[parameter] = value
            else:
                attempt.extra_headers[name] = value
        _current_attempt.set(attempt)
        try:
            failure = await self._exchange(attempt, kind.expecting(model), arguments)
        finally:
            # aiohttp closes politely, which never ends if the server has stopped reading.
            if attempt.transport and (not call.end or attempt.transport.is_closing()):
                attempt.transport.abort()
        attempt.use.ended_at = perf_counter_ns()
        if failure is STALE and attempt.use.follows:
            self._closes.closed(attempt.use.follows, was_first=attempt.use.number == 1)
        if call.first_byte:
            self._reconnect_backoff.clear()
        elif attempt.dialed_at:
            self._reconnect_backoff.add()
        return failure

    async def _exchange(
        self, attempt: _Attempt, kind: RequestKind, arguments: dict[str, Any]
    ) -> Failure | None:
        client = self._client
        invoke = (
            client.invoke_endpoint_with_response_stream if kind.stream else client.invoke_endpoint
        )
        try:
            await invoke(**arguments)
        except _Intercepted as intercepted:
            [answer] = intercepted.args
        if not isinstance(answer, aiohttp.ClientResponse):
            return _failure_of(answer, attempt)
        async with answer:
            return await _read_reply(answer, kind, attempt)


def _parameters_by_header(client: Any, stream: bool) -> dict[str, str]:
    operation = "InvokeEndpointWithResponseStream" if stream else "InvokeEndpoint"
    members = client.meta.service_model.operation_model(operation).input_shape.members
    return {
        shape.serialization["name"].lower(): parameter
        for parameter, shape in members.items()
        if shape.serialization.get("location") == "header"
    }


class _TimedSession(AIOHTTPSession):  # type: ignore[misc]
    """An HTTP session that notes when a request leaves, and follows no redirect."""

    _timed: aiohttp.ClientSession | None = None

    async def send(self, request: Any) -> None:
        route = _current_attempt.get().route
        if self._timed is None:
            self._timed = _traced_session(route, _current_attempt.get().closes)
        proxy, body = route.proxy, request.body
        login = (
            {"Proxy-Authorization": f"Basic {proxy.basic_login}"} if proxy and proxy.login else {}
        )
        _add_extra_headers(request)  # again, since botocore puts its own User-Agent back
        headers = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        try:
            response = await self._timed.request(
                request.method,
                request.url,
                data=_in_slices(body) if body and len(body) > _SLICE else body,
                headers=headers if route.address.is_tls else headers | login,
                proxy=proxy.origin if proxy else None,
                proxy_headers=login,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise _Intercepted(error) from None
        raise _Intercepted(response)

    async def __aexit__(self, *details: object) -> None:
        if self._timed:
            await self._timed.close()
        await super().__aexit__(*details)


def _add_extra_headers(request: Any, **_: Any) -> None:
    for name, value in _current_attempt.get().extra_headers.items():
        if name in request.headers:
            del request.headers[name]
        request.headers[name] = value


async def _in_slices(body: bytes) -> AsyncIterator[bytes]:
    """Yields a body in slices. Given it whole, each connection would buffer a copy."""
    for start in range(0, len(body), _SLICE):
        yield body[start : start + _SLICE]


def _traced_session(route: Route, closes: SilentCloses) -> aiohttp.ClientSession:
    async def connecting(*_: Any) -> None:
        attempt = _current_attempt.get()
        attempt.call.connecting_since = perf_counter_ns()
        if attempt.call.user >= 0:
            await attempt.reconnect_backoff.pause()
        attempt.dialed_at = perf_counter_ns()

    async def connected(*_: Any) -> None:
        attempt, now = _current_attempt.get(), perf_counter_ns()
        attempt.call.end_connecting(now)
        attempt.listener.connected(now - attempt.dialed_at)

    async def sent(*_: Any) -> None:
        _current_attempt.get().call.sent = perf_counter_ns()

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_start.append(connecting)
    trace.on_connection_create_end.append(connected)
    trace.on_request_headers_sent.append(sent)
    return aiohttp.ClientSession(
        connector=_AttemptConnector(route, closes),
        timeout=aiohttp.ClientTimeout(),
        skip_auto_headers=("Content-Type", "Accept", "Accept-Encoding"),
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=limits.RESPONSE_HEAD_BYTES,
        max_headers=limits.RESPONSE_HEAD_BYTES // _SHORTEST_HEADER_BYTES,
        trace_configs=[trace],
    )


class _AttemptConnector(Connector):
    """Tells each attempt which transport it has."""

    def __init__(self, route: Route, closes: SilentCloses) -> None:
        super().__init__(route, closes)
        self._holders: WeakValueDictionary[int, _Attempt] = WeakValueDictionary()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        attempt = _current_attempt.get()
        connection = await self.connect_for(attempt.use, *arguments, **options)
        if earlier := self._holders.get(id(connection.transport)):
            earlier.transport = None
        if connection.transport:  # under TLS the default is half a megabyte for each
            connection.transport.set_write_buffer_limits(_SLICE // 2)
        attempt.transport = connection.transport
        self._holders[id(connection.transport)] = attempt
        return connection


async def _read_reply(
    response: aiohttp.ClientResponse, kind: RequestKind, attempt: _Attempt
) -> Failure | None:
    """Reads a reply into the call. Sets `call.end` only if it read all that came."""
    call = attempt.call
    cut = None
    call.first_byte = perf_counter_ns()
    attempt.use.reply = ReplyType(kind.stream and response.status == 200, response.status)
    head = b"".join(b"\r\n%b: %b" % header for header in response.raw_headers)
    if len(head) > limits.RESPONSE_HEAD_BYTES:
        return HEAD_TOO_LONG
    call.variant = response.headers.get("x-amzn-invoked-production-variant", "")
    reader = body_reader(call, kind, head, HeadSummary(response.status, head), signed=True)
    try:
        async for data in response.content.iter_any():
            call.received += len(data)
            if reader:
                reader.feed(data, perf_counter_ns())
    except BrokenStream as error:
        assert reader
        return end_stream(reader, call, response.status, error)
    except HttpProcessingError as error:
        return not_http(error.message)
    except (aiohttp.ClientError, OSError) as error:
        cut = RESET if "ConnectionResetError" in repr(error) else CLOSED
    call.end = perf_counter_ns()
    if response.status in BODY_UNREAD and attempt.transport:
        attempt.transport.abort()
    return (reader and reader.finish(call, whole=cut is None)) or cut


def _failure_of(error: Exception, attempt: _Attempt) -> Failure:
    """Classifies the error of a request that got no reply."""
    route, call = attempt.route, attempt.call
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        proxied = isinstance(error, aiohttp.ClientProxyConnectionError)
        where = f"the proxy {route.proxy.origin}" if proxied and route.proxy else None
        return dial_failure(cause, where or route.address.origin, has_worked=True, proxied=proxied)
    if isinstance(error, aiohttp.ClientHttpProxyError) and route.proxy:
        return tunnel_failure(route.proxy.origin, error.status)
    if isinstance(error, aiohttp.ClientResponseError):
        return HEAD_TOO_LONG if error.message.startswith(_TOO_LONG) else not_http(error.message)
    is_closed = isinstance(error, aiohttp.ServerDisconnectedError)
    has_begun = is_closed and not isinstance(error.args[0], str)  # else it holds the head so far
    is_race = not call.sent or perf_counter_ns() - call.sent < RACE_WINDOW_NS
    if is_race and not (attempt.dialed_at or has_begun):
        return STALE
    return CLOSED if is_closed else RESET
