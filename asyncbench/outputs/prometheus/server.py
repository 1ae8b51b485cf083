"""Serves `/metrics`, and at the end waits for those who scrape it to fetch the final totals."""

import asyncio
import os
import socket
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from time import monotonic

from aiohttp import web

from asyncbench.core.errors import StartError
from asyncbench.outputs.base import Caller, LoopOutput
from asyncbench.outputs.prometheus.text import CONTENT_TYPE
from asyncbench.outputs.time_limit import time_limit
from asyncbench.results.experiment import Experiment
from asyncbench.results.result import Result

_USUAL_GAP_S = 15.0  # taken for one who has scraped only once
_LONGEST_GAP_S = 60.0
_SLACK_S = 2.0
_MOST_VISITORS = 16


@dataclass
class _Visitor:
    """Someone who scrapes. Whether it has the final totals is known by the page that it got."""

    page: bytes
    last_at: float
    gap_s: float | None = None

    @property
    def given_up_at(self) -> float:
        return self.last_at + min(self.gap_s or _USUAL_GAP_S, _LONGEST_GAP_S) + _SLACK_S


class MetricsServer(LoopOutput):
    """Serves `page`, which any thread may replace, for the length of a public call."""

    def __init__(self, host: str, port: int) -> None:
        self.page = b""
        self.url: str | None = None
        self._host, self._port = host, port

    async def open(self, caller: Caller, stack: AsyncExitStack) -> None:
        self._caller = caller
        self._visitors: dict[tuple[str | None, str], _Visitor] = {}
        self._visited = asyncio.Event()
        app = web.Application()
        app.router.add_get("/metrics", self._serve, allow_head=False)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        host = f"[{self._host}]" if ":" in self._host else self._host
        try:
            await web.TCPSite(runner, self._host, self._port).start()
        except (OSError, UnicodeError) as error:
            raise StartError(
                f"Cannot serve Prometheus's metrics on {host}:{self._port}: {_cause_of(error)}. "
                "Give an address of this machine and a free port, or port 0 for any free one."
            ) from error
        self.url = f"http://{host}:{runner.addresses[0][1]}/metrics"
        tell = caller.prompts.say if self._port else caller.prompts.alert
        tell(f"Prometheus metrics: {self.url}")

    async def finish(self, outcome: Result | Experiment) -> None:
        if (wait_s := self._wait_left_s()) > 0 and not self._caller.stop_token.requests:
            self._caller.prompts.say(f"Waiting up to {wait_s:.0f} s for one more scrape")
        while (wait_s := self._wait_left_s()) > 0:
            self._visited.clear()
            with suppress(TimeoutError):
                async with time_limit(wait_s, self._caller.stop_token):
                    await self._visited.wait()
            if self._caller.stop_token.requests:
                return

    def _wait_left_s(self) -> float:
        """Until all who lack the latest page are overdue."""
        behind = [each for each in self._visitors.values() if each.page is not self.page]
        return max((each.given_up_at - monotonic() for each in behind), default=0)

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        page, now = self.page, monotonic()
        response = web.Response(body=page, headers={"Content-Type": CONTENT_TYPE})
        try:
            await response.prepare(request)
            await response.write_eof()
        except ConnectionError:
            return response
        who = request.remote, request.headers.get("User-Agent", "")
        before = self._visitors.pop(who, None)
        # The longest gap, since two scrapers on one machine look like one with uneven gaps.
        gap_s = max(now - before.last_at, before.gap_s or 0) if before else None
        self._visitors[who] = _Visitor(page, now, gap_s)
        if len(self._visitors) > _MOST_VISITORS:
            del self._visitors[next(iter(self._visitors))]
        self._visited.set()
        return response


def _cause_of(error: Exception) -> str:
    if not isinstance(error, OSError) or isinstance(error, socket.gaierror):
        return "no such host was found"
    return os.strerror(error.errno) if error.errno else "it is not an address of this machine"
