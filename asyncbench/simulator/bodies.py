"""Reads a request's body, and keeps only its size, its hash and the kind of reply it wants.

The bytes are not kept: a full queue of image tensors would take gigabytes.
"""

import hashlib
from typing import NamedTuple

import orjson
from aiohttp import web

from asyncbench.core.units import MIB
from asyncbench.simulator import faults

MAX_BODY_BYTES = 100 * MIB


class RequestBody(NamedTuple):
    size: int
    sha256: str
    asks_for_stream: bool
    has_inputs: bool


async def read_body(request: web.BaseRequest, *, signed: bool, may_stream: bool) -> RequestBody:
    """Reads a body. It is hashed only if `signed`, and parsed only if it `may_stream`."""
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    size, digest, kept = 0, hashlib.sha256(), bytearray()
    content = request.content
    while not content.at_eof():
        chunk = await content.readany()
        size += len(chunk)
        if size > MAX_BODY_BYTES:
            message = f"The body is over the simulator's limit of {MAX_BODY_BYTES} bytes."
            raise faults.invalid(message, status=413)
        if signed:
            digest.update(chunk)
        if may_stream:
            kept += chunk
    # Parsing a large tensor would hold up every other reply, so first see if it could matter.
    matters = b'"inputs"' in kept if signed else b'"stream"' in kept or accepts_events(request)
    fields = _json_object(kept) if matters else {}
    return RequestBody(size, digest.hexdigest(), fields.get("stream") is True, "inputs" in fields)


def accepts_events(request: web.BaseRequest) -> bool:
    return "text/event-stream" in request.headers.get("Accept", "")


def _json_object(text: bytearray) -> dict[str, object]:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}
