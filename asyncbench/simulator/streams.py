"""The bytes of a token stream: server-sent events, bare or inside event-stream frames."""

import functools
import itertools
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import orjson

T = TypeVar("T")
EVENT_STREAM = "application/vnd.amazon.eventstream"
WORDS = (" The", " simulated", " model", " writes", " one", " word", " per", " token.")
FAILURE = "The simulated model failed while streaming."
DONE = b"data: [DONE]\n\n"
_STRING_HEADER = 7


class Script(NamedTuple):
    """A stream is `opening`, the `tokens`, then `closing`; `failure` cuts it short."""

    opening: bytes
    tokens: list[bytes]
    closing: bytes
    failure: bytes


@functools.lru_cache(maxsize=8)
def tgi_script(count: int, *, framed: bool) -> Script:
    """A stream of `count` tokens in TGI's format; `framed` for SageMaker."""
    events = _tgi(_cycled(WORDS, count))
    return _framed(events) if framed else events


def openai_script(count: int, model: str | None, *, framed: bool) -> Script:
    """The same in OpenAI's format, whose chunks name the model."""
    once = _openai_once(count, model or "simulated", framed)
    return once._replace(tokens=_cycled(once.tokens, count))


@functools.lru_cache(maxsize=1024)
def _openai_once(count: int, model: str, framed: bool) -> Script:
    """The script with each word only once, which is small enough to keep for many models."""
    # A header's bytes need not be UTF-8.
    events = _openai(count, model.encode(errors="replace").decode())
    return _framed(events) if framed else events


def _cycled(items: Sequence[T], count: int) -> list[T]:
    return list(itertools.islice(itertools.cycle(items), count))


def _framed(events: Script) -> Script:
    tokens = [payload_part(token) for token in events.tokens]
    return Script(
        payload_part(events.opening), tokens, payload_part(events.closing), stream_error(FAILURE)
    )


def stream_error(message: str) -> bytes:
    """The frame that ends a stream whose model failed."""
    headers = {
        ":exception-type": "ModelStreamError",
        ":content-type": "application/json",
        ":message-type": "exception",
    }
    return _frame(headers, orjson.dumps({"Message": message, "ErrorCode": "StreamBroken"}))


def _openai(count: int, model: str) -> Script:
    def chunk(**fields: Any) -> bytes:
        head = {"id": "chatcmpl-simulated", "object": "chat.completion.chunk", "model": model}
        return event(head | fields)

    def delta(finish_reason: str | None = None, **fields: str) -> bytes:
        return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    usage = {"prompt_tokens": 0, "completion_tokens": count, "total_tokens": count}
    return Script(
        opening=delta(role="assistant", content=""),
        tokens=[delta(content=word) for word in WORDS],
        closing=delta("length") + chunk(choices=[], usage=usage) + DONE,
        failure=event({"error": {"message": FAILURE, "type": "server_error"}}) + DONE,
    )


def _tgi(words: list[str]) -> Script:
    def token(index: int, word: str) -> bytes:
        last = index == len(words)
        return event(
            {
                "index": index,
                "token": {"id": index, "text": word, "logprob": 0.0, "special": False},
                "generated_text": "".join(words) if last else None,
                "details": {"finish_reason": "length", "generated_tokens": index} if last else None,
            }
        )

    tokens = [token(index, word) for index, word in enumerate(words, start=1)]
    return Script(b"", tokens, b"", event({"error": FAILURE, "error_type": "generation"}))


def event(data: dict[str, Any]) -> bytes:
    return b"data: " + orjson.dumps(data) + b"\n\n"


def payload_part(payload: bytes) -> bytes:
    headers = {
        ":event-type": "PayloadPart",
        ":content-type": "application/octet-stream",
        ":message-type": "event",
    }
    return _frame(headers, payload) if payload else b""


def _frame(headers: dict[str, str], payload: bytes) -> bytes:
    head = b"".join(
        bytes([len(name)])
        + name.encode()
        + struct.pack(">BH", _STRING_HEADER, len(value))
        + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", len(head) + len(payload) + 16, len(head))
    return _with_checksum(_with_checksum(lengths) + head + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
