"""Answers requests: SageMaker's two calls, and plain HTTP on every other path."""

import asyncio
import itertools
import json
import re
import time
import uuid
from time import perf_counter

from aiohttp import web

from asyncbench.simulator import faults, streams
from asyncbench.simulator.backend import Backend, Invocation
from asyncbench.simulator.bodies import RequestBody, accepts_events, read_body
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.settings import Settings
from asyncbench.simulator.signatures import Verifier

MODEL_WAIT_SECONDS = 60.0

_TIMER_STEP = 0.001
_INVOCATION = re.compile(r"/endpoints/([^/?]+)/invocations(-response-stream)?(?:\?|$)")
_VARIANT = re.compile(r"[a-zA-Z0-9-]{1,63}")


class Runtime:
    """The simulator's request handler."""

    def __init__(self, settings: Settings, verifier: Verifier) -> None:
        self._backend = Backend(settings)
        self._verifier = verifier
        self._id_prefix = str(uuid.uuid4())[:-12]
        self._serials = itertools.count()

    def reset(self, settings: Settings) -> None:
        """Starts a new backend. Requests in flight finish on the old one, and are not counted."""
        self._backend = Backend(settings)

    def counts(self) -> Counts:
        self._backend.models.finish_loads(perf_counter())
        return self._backend.counts

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        exchange = _Exchange(request, self._backend)
        try:
            if call := _INVOCATION.match(request.raw_path):
                request_id = f"{self._id_prefix}{next(self._serials):012x}"
                exchange.headers["x-amzn-RequestId"] = request_id
                return await exchange.invoke(self._verifier, call[1], stream=bool(call[2]))
            return await exchange.serve_plain()
        except faults.Fault as fault:
            exchange.headers["x-amzn-ErrorType"] = fault.code
            return exchange.reply(fault.status, fault.body)


class _Exchange:
    """One request and its response."""

    def __init__(self, request: web.BaseRequest, backend: Backend) -> None:
        self.headers = {"Content-Type": "application/json"}
        self._request = request
        self._backend = backend
        backend.counts.requests += 1

    async def invoke(
        self, verifier: Verifier, endpoint: str, *, stream: bool
    ) -> web.StreamResponse:
        request = self._request
        if request.method != "POST":
            raise faults.unknown_operation()
        body = await read_body(request, signed=True, may_stream=stream)
        now = perf_counter()
        region = verifier.verify(request.raw_path, request.raw_headers, body.sha256, time.time())
        variant = request.headers.get("X-Amzn-SageMaker-Target-Variant", "AllTraffic")
        if not _VARIANT.fullmatch(variant):
            raise faults.invalid(f"Variant {variant} not found for endpoint {endpoint}.")

        # The streaming call has no TargetModel, and SageMaker drops headers that a call lacks.
        model = None if stream else request.headers.get("X-Amzn-SageMaker-Target-Model")
        model = model or request.headers.get("X-Amzn-SageMaker-Inference-Component")
        if model:
            now = await self._wait_for_model(model, now)
        job = self._backend.admit(now, stream=stream)
        if job is None:
            raise faults.throttled()

        self.headers["x-Amzn-Invoked-Production-Variant"] = variant
        if stream:
            self.headers["Content-Type"] = "application/vnd.amazon.eventstream"
            self.headers["X-Amzn-SageMaker-Content-Type"] = "text/event-stream"
            return await self._stream(job, body, framed=True)
        await _sleep_until(job.first_output)
        if job.fails:
            raise faults.model_error(endpoint, region)
        return self._prediction(body, model)

    async def serve_plain(self) -> web.StreamResponse:
        request = self._request
        body = await read_body(request, signed=False, may_stream=True)
        stream = (body.asks_for_stream or accepts_events(request)) and request.method != "HEAD"
        job = self._backend.admit(perf_counter(), stream=stream)
        if job is None:
            return self.reply(429, {"message": "The simulator's queue is full."})
        if stream:
            self.headers["Content-Type"] = "text/event-stream"
            return await self._stream(job, body, framed=False)
        await _sleep_until(job.first_output)
        if job.fails:
            return self.reply(500, {"message": "The simulated model failed."})
        return self._prediction(body, None)

    def reply(self, status: int, content: object) -> web.Response:
        self._backend.counts.by_status[status] += 1
        return web.Response(status=status, body=json.dumps(content).encode(), headers=self.headers)

    def _prediction(self, body: RequestBody, model: str | None) -> web.Response:
        return self.reply(200, {"predictions": [0.5], "model": model, "input_bytes": body.size})

    async def _wait_for_model(self, model: str, now: float) -> float:
        self._backend.counts.by_model[model] += 1
        ready = self._backend.models.ready_at(model, now)
        if ready > now + MODEL_WAIT_SECONDS:
            await _sleep_until(now + MODEL_WAIT_SECONDS)
            raise faults.not_ready(model)
        await _sleep_until(ready)
        return ready

    async def _stream(
        self, job: Invocation, body: RequestBody, *, framed: bool
    ) -> web.StreamResponse:
        settings, counts = self._backend.settings, self._backend.counts
        script = streams.script(settings.tokens, tgi=body.has_inputs, framed=framed)
        response = web.StreamResponse(headers=self.headers)
        await _sleep_until(job.start)
        counts.by_status[200] += 1
        try:
            await response.prepare(self._request)
            await response.write(script.opening)
            for index in range(job.tokens):
                await _sleep_until(job.first_output + index * settings.token_time)
                await response.write(script.tokens[index])
            await _sleep_until(job.first_output)  # Matters only to a stream with no tokens.
            counts.broken_streams += job.fails
            await response.write_eof(script.failure if job.fails else script.closing)
        except ConnectionError:
            pass  # A caller is free to hang up.
        return response


async def _sleep_until(deadline: float) -> None:
    # Timers may fire early, and a caller answered early would find its own worker still busy.
    while (remaining := deadline - perf_counter()) > 0:
        await asyncio.sleep(max(remaining, _TIMER_STEP))
