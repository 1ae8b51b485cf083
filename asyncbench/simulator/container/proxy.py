"""Passes invocations on to a container, and turns its failures into SageMaker's."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from asyncbench.simulator import faults, streams
from asyncbench.simulator.container.client import ContainerClient, ContainerError
from asyncbench.simulator.container.models import ContainerModels
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.settings import MODEL_WAIT_SECONDS, Settings

REPLY_SECONDS = 60.0
STREAM_SECONDS = 8 * 60.0
_CLOSING_SECONDS = 30
_SAGEMAKER = "X-Amzn-SageMaker-"
_TARGET_MODEL = f"{_SAGEMAKER}Target-Model"
# SageMaker passes on no other header, either way.
_PASSED_IN = (
    "Content-Type",
    "Accept",
    _TARGET_MODEL,
    *(_SAGEMAKER + name for name in ("Custom-Attributes", "Inference-Id", "Session-Id")),
)
_PASSED_OUT = (
    "Content-Type",
    *(_SAGEMAKER + name for name in ("Custom-Attributes", "New-Session-Id", "Closed-Session-Id")),
)


class SignedCall(NamedTuple):
    """An invocation whose signature has been checked. `reply_headers` are the runtime's own."""

    request: web.BaseRequest
    body: bytes
    endpoint: str
    region: str
    reply_headers: Mapping[str, str]


class ContainerProxy:
    """Serves invocations from the container that `settings` name."""

    def __init__(self, settings: Settings, counts: Counts) -> None:
        assert settings.container
        self._client, self._counts = ContainerClient(settings.container), counts
        self._models = None
        if settings.model_dir:
            self._models = ContainerModels(self._client, settings.model_dir, settings.cache, counts)

    async def invoke(self, call: SignedCall) -> web.StreamResponse:
        headers = _only(call.request.headers, _PASSED_IN)
        try:
            async with self._forward(call, headers, REPLY_SECONDS) as reply:
                body = await reply.read()
        except ContainerError as error:
            raise _fault(call, error) from None
        self._counts.by_status[200] += 1
        passed = _only(reply.headers, _PASSED_OUT)
        return web.Response(body=body, headers={**call.reply_headers, **passed})

    async def invoke_with_stream(self, call: SignedCall) -> web.StreamResponse:
        headers = _only(call.request.headers, _PASSED_IN)
        headers.pop(_TARGET_MODEL, None)
        headers.pop("Accept", None)
        if accept := call.request.headers.get(f"{_SAGEMAKER}Accept"):
            headers["Accept"] = accept
        response, ending = web.StreamResponse(headers=call.reply_headers), b""
        try:
            async with self._forward(call, headers, STREAM_SECONDS) as reply:
                passed = _only(reply.headers, _PASSED_OUT)
                if content_type := passed.get("Content-Type"):
                    passed[f"{_SAGEMAKER}Content-Type"] = content_type
                response.headers.update(passed | {"Content-Type": streams.EVENT_STREAM})
                self._counts.by_status[200] += 1
                await response.prepare(call.request)
                async for piece in reply.content.iter_any():
                    await response.write(streams.payload_part(piece))
        except ContainerError as error:
            if not response.prepared:
                raise _fault(call, error) from None
            self._counts.broken_streams += 1
            ending = streams.stream_error(error.message)
        with suppress(ConnectionError):  # a caller is free to hang up
            await response.write_eof(ending)
        return response

    async def close(self) -> None:
        """Unloads the models, so that the next run finds the container as this one did."""
        if self._models:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._models.unload_all(), _CLOSING_SECONDS)
        await self._client.close()

    @asynccontextmanager
    async def _forward(
        self, call: SignedCall, headers: dict[str, str], seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        model, path = headers.get(_TARGET_MODEL), "/invocations"
        if model and not self._models:
            raise faults.not_multi_model(call.endpoint)
        async with AsyncExitStack() as stack:
            if self._models:
                if not model:
                    raise faults.no_target_model(call.endpoint)
                if ".." in model.split("/"):
                    raise faults.invalid(f"Failed to download model data for {model}.")
                self._counts.by_model[model] += 1
                using = self._models.using(model, MODEL_WAIT_SECONDS)
                path = f"/models/{await stack.enter_async_context(using)}/invoke"
            async with self._client.call("POST", path, seconds, headers, data=call.body) as reply:
                yield reply


def _only(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _fault(call: SignedCall, error: ContainerError) -> faults.Fault:
    return faults.model_error(call.endpoint, call.region, error.status, error.message)
