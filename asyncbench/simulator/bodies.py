"""Reads a request's body, and keeps only its size, its hash and the keys that shape the reply.

The bytes are kept only for a container: a full queue of image tensors would take gigabytes.
"""

import hashlib
import re
from typing import NamedTuple

import orjson
from aiohttp import web

from asyncbench.core.units import MIB
from asyncbench.simulator import faults
from asyncbench.simulator.language.prompt import Prompt, prompt_in

MAX_BODY_BYTES = 100 * MIB

_MODEL_CHARACTERS = 1024  # as for TargetModel; every chunk of a stream repeats the name
_LARGE_BYTES = 16_384
_QUOTES_TO_VISIT = 100
_NOT_AN_OBJECT = re.compile(rb"\s*+[^{]")


class RequestBody(NamedTuple):
    size: int
    sha256: str
    asks_for_stream: bool
    has_inputs: bool
    model: str | None
    asks_to_close: bool
    data: bytes  # empty unless it was asked for
    prompt: Prompt | None


async def read_body(
    request: web.BaseRequest, *, signed: bool, words: tuple[bytes, ...], keep: bool = False
) -> RequestBody:
    """Reads a body. It is hashed only if `signed`, and parsed only if it holds one of `words`."""
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    size, digest, kept = 0, hashlib.sha256(), bytearray()
    content = request.content
    while not content.at_eof():
        chunk = await content.readany()
        if not size and _NOT_AN_OBJECT.match(chunk):
            words = ()
        size += len(chunk)
        if size > MAX_BODY_BYTES:
            message = f"The body is over the simulator's limit of {MAX_BODY_BYTES} bytes."
            raise faults.invalid(message, status=413)
        if signed:
            digest.update(chunk)
        if words or keep:
            kept += chunk
    # Parsing a large tensor would hold up every other reply, so first see if it could matter.
    fields = _json_object(kept) if _holds_any(kept, words) else {}
    model = fields.get("model")
    return RequestBody(
        size,
        digest.hexdigest(),
        asks_for_stream=fields.get("stream") is True,
        has_inputs="inputs" in fields,
        model=model if isinstance(model, str) and len(model) <= _MODEL_CHARACTERS else None,
        asks_to_close=fields.get("requestType") == "CLOSE",
        data=bytes(kept) if keep else b"",
        prompt=prompt_in(fields),
    )


def _holds_any(text: bytearray, words: tuple[bytes, ...]) -> bool:
    # Each word is in quotes, and a search for one byte is far quicker through a tensor's numbers.
    start = 0
    for _ in range(_QUOTES_TO_VISIT if len(text) > _LARGE_BYTES else 0):
        if (start := text.find(b'"', start)) < 0:
            return False
        if text.startswith(words, start):
            return True
        start += 1
    return any(text.find(word, start) >= 0 for word in words)


def accepts_events(request: web.BaseRequest) -> bool:
    return "text/event-stream" in request.headers.get("Accept", "")


def _json_object(text: bytearray) -> dict[str, object]:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}
