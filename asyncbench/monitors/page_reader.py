"""Fetches a server's metrics page."""

import asyncio
import os
import ssl

import aiohttp

from asyncbench.core import limits
from asyncbench.core.units import KIB, MIB
from asyncbench.core.version import VERSION
from asyncbench.monitors.exposition import PageParser

_PARSED_AT_ONCE = 4 * KIB
_HEADERS = {
    "Accept": "text/plain;version=0.0.4",
    "Accept-Encoding": "identity",
    "User-Agent": f"asyncbench-scraper/{VERSION}",
}


class UnreadPage(Exception):
    """Why a page was not read. It never quotes the address, which may hold a secret."""


class PageReader:
    """Keeps a connection to the server between readings. Make it on the loop that will use it."""

    def __init__(self, url: str, tls: ssl.SSLContext | None) -> None:
        self._url = url
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls or True, ttl_dns_cache=None),
            headers=_HEADERS,
            auto_decompress=False,
        )

    async def read(self, parser: PageParser) -> None:
        """Gives the whole page to the parser. Raises UnreadPage."""
        try:
            async with self._session.get(self._url, allow_redirects=False) as response:
                if response.status != 200:
                    raise UnreadPage(f"the server answered with status {response.status}")
                size = 0
                async for piece in response.content.iter_chunked(_PARSED_AT_ONCE):
                    if (size := size + len(piece)) > limits.SCRAPED_PAGE_BYTES:
                        raise UnreadPage(f"the page is over {limits.SCRAPED_PAGE_BYTES // MIB} MiB")
                    parser.feed(piece)
                    await asyncio.sleep(0)  # a worker on this loop gets its turn
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UnreadPage(_cause_of(error)) from None
        parser.end()
        if not parser.samples:
            raise UnreadPage("the page has no metrics in Prometheus's text format")

    async def close(self) -> None:
        await self._session.close()


def _cause_of(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed; a private authority goes in target.ca_bundle"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host's name was not found"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"no connection was made ({os.strerror(error.errno or 0)})"
    return f"the reply was broken or cut short ({type(error).__name__})"
