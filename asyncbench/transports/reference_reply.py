"""Reads what aiohttp gives back, and names its failures as the native transport does."""

from time import perf_counter_ns

import aiohttp
from aiohttp.http import HttpProcessingError

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.core.plan import RequestKind
from asyncbench.transports.network_failures import (
    CLOSED,
    RACE_WINDOW_NS,
    RESET,
    STALE,
    dial_failure,
    tunnel_failure,
)
from asyncbench.transports.reference_session import Attempt
from asyncbench.wire.eventstream import BrokenStream
from asyncbench.wire.failures import BODY_UNREAD, HEAD_TOO_LONG, not_http
from asyncbench.wire.readers import body_reader

_TOO_LONG = ("Too many headers", "Got more than")  # aiohttp tells these apart only in words


async def read(
    response: aiohttp.ClientResponse, kind: RequestKind, attempt: Attempt
) -> Failure | None:
    """It sets the call's `end` only if it read to the end of what came."""
    call, cut = attempt.call, None
    call.first_byte = perf_counter_ns()
    head_bytes = sum(len(name) + len(value) + 4 for name, value in response.raw_headers)
    if head_bytes > limits.RESPONSE_HEAD_BYTES:
        return HEAD_TOO_LONG
    call.variant = response.headers.get("x-amzn-invoked-production-variant", "")
    error_type = response.headers.get("x-amzn-errortype", "")
    reader = body_reader(kind, response.status, error_type, signed=True)
    try:
        async for data in response.content.iter_any():
            call.received += len(data)
            if reader:
                reader.feed(data, perf_counter_ns())
    except BrokenStream as error:
        if reader:
            reader.finish(call, whole=False)  # keeps what came before
        return Failure(error.outcome, response.status, *error.args)
    except HttpProcessingError as error:
        return not_http(error.message)
    except (aiohttp.ClientError, OSError) as error:
        cut = RESET if "ConnectionResetError" in repr(error) else CLOSED
    call.end = perf_counter_ns()
    if response.status in BODY_UNREAD and attempt.transport:
        attempt.transport.abort()
    return (reader and reader.finish(call, whole=cut is None)) or cut


def describe(error: Exception, attempt: Attempt) -> Failure:
    """For a request that got no reply."""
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
    if is_race and not (attempt.connecting_since or has_begun):
        return STALE
    return CLOSED if is_closed else RESET
