"""Calls a model container over HTTP."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

_MESSAGE_BYTES = 2048  # SageMaker's limit on OriginalMessage
_IDLE_SECONDS = 1  # under any server's own limit, so that it never closes one that we reuse
_TIMED_OUT = (
    "Your invocation timed out while waiting for a response from container primary. Review the "
    "container's latency, resolve the issue, and try again."
)


class ContainerError(Exception):
    """A container's failure. The status is 0 if it gave none."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class ContainerClient:
    """The connections to one container. Make it on the loop that will use it."""

    def __init__(self, address: str) -> None:
        self._address = address.rstrip("/")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        )

    @asynccontextmanager
    async def call(
        self, method: str, path: str, seconds: float, headers: Mapping[str, str], **body: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful reply, to be read within `seconds` of the call. Raises ContainerError."""
        request = self._session.request(
            method, self._address + path, headers=headers, allow_redirects=False, **body
        )
        try:
            async with asyncio.timeout(seconds), request as reply:
                if reply.status >= 300:
                    start = (await reply.read())[:_MESSAGE_BYTES]
                    raise ContainerError(reply.status, start.decode(errors="replace"))
                yield reply
        except TimeoutError:
            raise ContainerError(0, _TIMED_OUT) from None
        except aiohttp.ClientConnectorError:
            raise ContainerError(0, f"Could not connect to {self._address}") from None
        except aiohttp.ClientError:
            raise ContainerError(0, "Connection reset by peer") from None

    async def close(self) -> None:
        await self._session.close()
