"""The output that serves the live page on loopback."""

import asyncio
import os
import re
import time
from contextlib import AsyncExitStack, suppress

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from asyncbench.core.errors import SpecError, StartError, as_unicode
from asyncbench.outputs.base import Caller, Interval, LoopOutput, progress_of
from asyncbench.outputs.prompts import Activity
from asyncbench.outputs.steering import Steerable
from asyncbench.planning.changes import load_change
from asyncbench.reports.figures import printable
from asyncbench.reports.render.html import render_page
from asyncbench.reports.views.documents import document_of
from asyncbench.reports.views.live import WAITING, LiveView, last_page
from asyncbench.results.experiment import Experiment
from asyncbench.results.files import REPORT
from asyncbench.results.model import Progress
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from asyncbench.spec.overrides import parse_value

_ADDRESS = "127.0.0.1"
# Any port, since a tunnel may change it. Another name is how a site would reach us through DNS.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_LAST_FETCH_S = 3
_QUIET_S = 1.25  # with no interval for this long, a page is told what is going on instead
_FORM_BYTES = 1024
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class LivePageOutput(LoopOutput):
    """Serves a page that shows each second, and at the end the report. It steers the run."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._view = LiveView(time.monotonic)
        self._stopping = False
        self._event: bytes | None = None  # drawn only when a page asks, and once for all pages
        self._open_pages: set[asyncio.Event] = set()
        self._report: str | None = None
        self._fetches = asyncio.Semaphore(0)

    async def open(self, caller: Caller, stack: AsyncExitStack) -> None:
        self._stop_token, self._steering = caller.stop_token, caller.steering
        self._folder = caller.folder and caller.folder.absolute()
        app = web.Application(middlewares=[_only_our_own_page], client_max_size=_FORM_BYTES)
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/", self._page)
        app.router.add_get("/events", self._events, allow_head=False)
        app.router.add_post("/stop", self._stop)
        app.router.add_post("/load", self._set_load)
        app.router.add_post("/finish", self._finish_run)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, _ADDRESS, self._port).start()
        except (OSError, OverflowError) as error:
            number = getattr(error, "errno", None)
            cause = os.strerror(number) if number else "ports run from 0 to 65535"
            raise StartError(
                f"Cannot serve the live page on port {self._port}: {cause}. "
                "Give --web another port, or 0 for any free one."
            ) from error
        self.url = f"http://{_ADDRESS}:{runner.addresses[0][1]}/"
        caller.prompts.alert(f"Live page: {self.url}")

    def announce(self, activity: Activity) -> None:
        if activity.rest_s:
            self._view.rest(activity.rest_s)
        else:
            self._view.expect_run(activity.text)
        self._wake_open_pages()

    def start(self, spec: Spec) -> None:
        self._view.expect_run()

    def stop(self, result: Result) -> None:
        self._view.end_run()
        self._wake_open_pages()

    def interval(self, interval: Interval) -> None:
        self._view.add(progress_of(interval))
        self._wake_open_pages()

    async def finish(self, outcome: Result | Experiment) -> None:
        """Shows the final report, and gives the pages that are open a moment to fetch it."""
        if isinstance(outcome, Experiment) and not outcome.runs:
            return
        is_saved = self._folder and (self._folder / REPORT).is_file()
        self._report = last_page(document_of(outcome, "html"), self._folder if is_saved else None)
        open_pages = len(self._open_pages)
        self._wake_open_pages()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_FETCH_S):
                for _ in range(open_pages):
                    await self._fetches.acquire()

    def _wake_open_pages(self) -> None:
        self._event = None
        for changed in self._open_pages:
            changed.set()

    async def _page(self, request: web.Request) -> web.StreamResponse:
        report = self._report
        text = render_page(WAITING, live=True) if report is None else report
        response = web.Response(text=text, content_type="text/html")
        if report is not None:
            await response.prepare(request)
            await response.write_eof()
            self._fetches.release()
        return response

    async def _events(self, request: web.Request) -> web.StreamResponse:
        """Each event is the whole state, so a slow page skips some and nothing piles up."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        changed = asyncio.Event()
        self._open_pages.add(changed)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while self._report is None:
                    changed.clear()
                    self._event = self._event or self._new_event()
                    await response.write(self._event)
                    try:
                        await asyncio.wait_for(changed.wait(), _QUIET_S)
                    except TimeoutError:
                        self._wake_open_pages()
                await response.write(b"event: finished\ndata: {}\n\n")
        finally:
            self._open_pages.discard(changed)
        return response

    def _new_event(self) -> bytes:
        can_steer = self._steering.run is not None and not self._stop_token.requests
        state = self._view.state(stopping=self._stopping, can_steer=can_steer)
        state["folder"] = printable(as_unicode(str(self._folder or "")))
        return b"data: " + orjson.dumps(state) + b"\n\n"

    def _run_to_steer(self) -> tuple[Steerable, Progress]:
        run, progress = self._steering.run, self._view.sending
        if not (run and progress) or self._stop_token.requests:
            raise web.HTTPConflict(text="Only a single run can be changed, while it is sending.")
        return run, progress

    async def _set_load(self, request: web.Request) -> web.Response:
        form = await request.post()
        run, progress = self._run_to_steer()
        key = "rate" if progress.metadata.phases[-1].is_open else "users"
        load, duration = (str(form.get(name, "")).strip() for name in ("load", "duration"))
        keys = {key: parse_value(load), "duration": parse_value(duration) if duration else None}
        try:
            run.change(load_change(**keys))
        except SpecError as error:
            raise web.HTTPBadRequest(text=f"The load is as it was: {error}") from None
        return web.Response(status=204)

    async def _finish_run(self, _: web.Request) -> web.Response:
        self._run_to_steer()[0].finish()
        return web.Response(status=204)

    async def _stop(self, _: web.Request) -> web.Response:
        if not self._stopping and self._report is None:
            self._stopping = True
            self._stop_token.request()
            self._wake_open_pages()
        return web.Response(status=204)


@web.middleware
async def _only_our_own_page(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    # Browsers name the origin of every POST, so one without it is not from our page.
    origin = request.headers.get("Origin", "" if request.method == "POST" else f"http://{host}")
    if not _OWN_HOST.fullmatch(host) or origin != f"http://{host}":
        raise web.HTTPForbidden(text="Only the live page itself may ask. Open it at 127.0.0.1.\n")
    return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
