"""Answers requests: SageMaker's two calls, its own metrics, and plain HTTP on other paths."""

import itertools
import json
import re
import time
import uuid
from contextlib import suppress
from time import perf_counter
from urllib.parse import unquote

from aiohttp import web

from asyncbench.core.aio import sleep_until
from asyncbench.simulator import faults, streams
from asyncbench.simulator.backend import Backend, Invocation
from asyncbench.simulator.bodies import RequestBody, accepts_events, read_body
from asyncbench.simulator.capacity import page
from asyncbench.simulator.container.proxy import SignedCall
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.language.prompt import Prompt
from asyncbench.simulator.language.replies import Replies
from asyncbench.simulator.sessions import NEW_SESSION, OpenSession, Sessions
from asyncbench.simulator.settings import MODEL_WAIT_SECONDS, Settings
from asyncbench.simulator.signatures import Verifier

_INVOCATION = re.compile(r"/endpoints/([^/?]+)/invocations(-response-stream)?(?:\?|$)")
_VARIANT = re.compile(r"[a-zA-Z0-9-]{1,63}")
# TensorFlow Serving and KServe put a verb after the name.
_MODEL_IN_PATH = re.compile(
    r"[^?]*?/models/([^/?]+?)(?::(?:predict|classify|regress|explain))?(?:[/?]|$)"
)
_TARGET_MODEL = "X-Amzn-SageMaker-Target-Model"
_INVOKED_VARIANT = "x-Amzn-Invoked-Production-Variant"
_COMPONENT = "X-Amzn-SageMaker-Inference-Component"
_QUEUE_FULL = {"message": "The simulator's queue is full."}
_MODEL_FAILED = {"message": "The simulated model failed."}


class Runtime:
    """The simulator's request handler."""

    def __init__(self, settings: Settings, verifier: Verifier) -> None:
        self._backend = Backend(settings)
        self._verifier = verifier
        self._sessions = Sessions()
        self._id_prefix = str(uuid.uuid4())[:-12]
        self._serials = itertools.count()

    def reset(self, settings: Settings) -> None:
        """Starts a new backend. Requests in flight finish on the old one, and are not counted."""
        self._backend = Backend(settings)
        self._sessions.close_all()

    async def close(self) -> None:
        """Lets go of any container. Call it before a reset too."""
        await self._backend.close()

    def counts(self) -> Counts:
        self._backend.models.finish_loads(perf_counter())
        return self._backend.counts

    def queue_filled_at(self) -> float | None:
        """The Unix time from which `scale_after` counts, once it has begun to."""
        return self._backend.scaler.filled_at_unix()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET" and request.raw_path == page.PATH:
            text = self._backend.metrics_text(perf_counter())
            return web.Response(body=text.encode(), headers={"Content-Type": page.CONTENT_TYPE})
        exchange = _Exchange(request, self._backend, self._sessions)
        exchange.headers["x-amzn-RequestId"] = f"{self._id_prefix}{next(self._serials):012x}"
        try:
            if call := _INVOCATION.match(request.raw_path):
                return await exchange.invoke(self._verifier, call[1], stream=bool(call[2]))
            return await exchange.serve_plain()
        except faults.Fault as fault:
            exchange.headers["x-amzn-ErrorType"] = fault.code
            return exchange.reply(fault.status, fault.body)


class _Exchange:
    """One request and its response."""

    def __init__(self, request: web.BaseRequest, backend: Backend, sessions: Sessions) -> None:
        self.headers = {"Content-Type": "application/json"}
        self._request = request
        self._backend = backend
        self._sessions = sessions
        backend.counts.requests += 1

    async def invoke(
        self, verifier: Verifier, endpoint: str, *, stream: bool
    ) -> web.StreamResponse:
        request = self._request
        if request.method != "POST":
            raise faults.unknown_operation()
        # The streaming call has no TargetModel, and SageMaker drops headers that a call lacks.
        model = None if stream else request.headers.get(_TARGET_MODEL)
        model = model or request.headers.get(_COMPONENT)
        session_id = request.headers.get("X-Amzn-SageMaker-Session-Id")
        words = self._prompt_words + (() if model else (b'"model"',))
        if stream:
            words += (b'"inputs"',)
        if session_id:
            words += (b'"requestType"',)
        container = self._backend.container
        body = await read_body(request, signed=True, words=words, keep=container is not None)
        now = perf_counter()
        region = verifier.verify(request.raw_path, request.raw_headers, body.sha256, time.time())
        variant = request.headers.get("X-Amzn-SageMaker-Target-Variant", "AllTraffic")
        if not _VARIANT.fullmatch(variant):
            raise faults.invalid(f"Variant {variant} not found for endpoint {endpoint}.")
        if container:
            headers = self.headers | {_INVOKED_VARIANT: variant}
            call = SignedCall(request, body.data, endpoint, region, headers)
            return await (container.invoke_with_stream if stream else container.invoke)(call)
        session = self._sessions.find(session_id, time.time()) if session_id else None

        if model:
            now = await self._wait_for_model(model, now)
        if prompt := self._prompt_of(body):
            if excess := self._backend.language_model.excess(prompt):
                raise faults.model_error(endpoint, region, 400, excess)
            if not self._backend.language_model.admit():
                raise faults.throttled()
            self.headers[_INVOKED_VARIANT] = variant
            reply = await self._generate(prompt, model or body.model, stream, framed=True)
            if reply is None:
                raise faults.model_error(endpoint, region)
            return reply
        job = self._backend.admit(now, stream=stream)
        if job is None:
            raise faults.throttled()

        self.headers[_INVOKED_VARIANT] = variant
        model = model or body.model
        session_fields = {}
        if session_id and not job.fails:
            if session_id == NEW_SESSION and not stream:
                session = self._sessions.open(time.time())
                self.headers["X-Amzn-SageMaker-New-Session-Id"] = session.header()
            if session:
                closes = body.asks_to_close and session_id != NEW_SESSION
                session_fields = self._count_call(session, closes=closes)
        await self._backend.wait_until_fixed(job)
        if stream:
            return await self._stream(job, body, model, framed=True)
        await sleep_until(job.first_output)
        if job.fails:
            raise faults.model_error(endpoint, region)
        return self.reply(200, _prediction(body, model) | session_fields)

    async def serve_plain(self) -> web.StreamResponse:
        if self._backend.container:
            raise faults.unknown_operation()
        request = self._request
        wants_events = accepts_events(request)
        words = (b'"model"', b'"inputs"' if wants_events else b'"stream"', *self._prompt_words)
        body = await read_body(request, signed=False, words=words)
        stream = (body.asks_for_stream or wants_events) and request.method != "HEAD"
        model = request.headers.get(_TARGET_MODEL) or request.headers.get(_COMPONENT) or body.model
        if not model and (in_path := _MODEL_IN_PATH.match(request.raw_path)):
            model = unquote(in_path[1])
        if prompt := self._prompt_of(body):
            if excess := self._backend.language_model.excess(prompt):
                return self.reply(400, {"error": {"message": excess}})
            if not self._backend.language_model.admit():
                return self.reply(429, _QUEUE_FULL)
            reply = await self._generate(prompt, model, stream, framed=False)
            return self.reply(500, _MODEL_FAILED) if reply is None else reply
        job = self._backend.admit(perf_counter(), stream=stream)
        if job is None:
            return self.reply(429, _QUEUE_FULL)
        await self._backend.wait_until_fixed(job)
        if stream:
            return await self._stream(job, body, model, framed=False)
        await sleep_until(job.first_output)
        if job.fails:
            return self.reply(500, _MODEL_FAILED)
        return self.reply(200, _prediction(body, model))

    def reply(self, status: int, content: object) -> web.Response:
        self._backend.counts.by_status[status] += 1
        return web.Response(status=status, body=json.dumps(content).encode(), headers=self.headers)

    def _count_call(self, session: OpenSession, *, closes: bool) -> dict[str, object]:
        """Counts this call in its session, and gives the keys that the answer gains."""
        session.calls += 1
        if closes:
            self._sessions.close(session)
            self.headers["X-Amzn-SageMaker-Closed-Session-Id"] = session.id
        return {"session_id": session.id, "session_call": session.calls}

    async def _wait_for_model(self, model: str, now: float) -> float:
        self._backend.counts.by_model[model] += 1
        ready = self._backend.models.ready_at(model, now)
        if ready > now + MODEL_WAIT_SECONDS:
            await sleep_until(now + MODEL_WAIT_SECONDS)
            raise faults.not_ready(model)
        await sleep_until(ready)
        return ready

    @property
    def _prompt_words(self) -> tuple[bytes, ...]:
        """A body with none of these has no prompt for the language model."""
        if self._backend.settings.reads_every_prompt:
            return (b'"messages"', b'"prompt"', b'"inputs"')
        return (b'"ignore_eos',)

    def _prompt_of(self, body: RequestBody) -> Prompt | None:
        reads_all = self._backend.settings.reads_every_prompt
        return body.prompt if body.prompt and (reads_all or body.prompt.ignores_eos) else None

    def _stream_response(self, *, framed: bool) -> web.StreamResponse:
        self.headers["Content-Type"] = streams.EVENT_STREAM if framed else "text/event-stream"
        if framed:
            self.headers["X-Amzn-SageMaker-Content-Type"] = "text/event-stream"
        return web.StreamResponse(headers=self.headers)

    async def _generate(
        self, prompt: Prompt, model: str | None, stream: bool, *, framed: bool
    ) -> web.StreamResponse | None:
        """The language model's response, or None if it failed before one could begin."""
        language_model, counts = self._backend.language_model, self._backend.counts
        async with language_model.serving(prompt, model) as completion:
            replies = Replies(prompt, completion, model, framed=framed)
            if not stream:
                async for _ in language_model.tokens(completion):
                    pass
                return None if completion.fails else self.reply(200, replies.whole())
            response = self._stream_response(framed=framed)
            counts.by_status[200] += 1
            with suppress(ConnectionError):  # a caller is free to hang up
                await response.prepare(self._request)
                await response.write(replies.opening())
                async for index in language_model.tokens(completion):
                    await response.write(replies.token(index))
                counts.broken_streams += completion.fails
                await response.write_eof(replies.closing())
            return response

    async def _stream(
        self, job: Invocation, body: RequestBody, model: str | None, *, framed: bool
    ) -> web.StreamResponse:
        settings, counts = self._backend.settings, self._backend.counts
        if body.has_inputs:
            script = streams.tgi_script(settings.tokens, framed=framed)
        else:
            script = streams.openai_script(settings.tokens, model, framed=framed)
        response = self._stream_response(framed=framed)
        await sleep_until(job.start)
        counts.by_status[200] += 1
        try:
            await response.prepare(self._request)
            await response.write(script.opening)
            for index in range(job.tokens):
                await sleep_until(job.first_output + index * settings.token_time)
                await response.write(script.tokens[index])
            await sleep_until(job.first_output)  # Matters only to a stream with no tokens.
            counts.broken_streams += job.fails
            await response.write_eof(script.failure if job.fails else script.closing)
        except ConnectionError:
            pass  # A caller is free to hang up.
        return response


def _prediction(body: RequestBody, model: str | None) -> dict[str, object]:
    return {"predictions": [0.5], "model": model, "input_bytes": body.size}
