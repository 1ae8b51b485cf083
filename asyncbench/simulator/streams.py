"""The bytes of a token stream: server-sent events, bare or inside event-stream frames."""

import functools
import itertools
import struct
import zlib
from typing import Any, NamedTuple

import orjson

_WORDS = (" The", " simulated", " model", " writes", " one", " word", " per", " token.")
_FAILURE = "The simulated model failed while streaming."
_STRING_HEADER = 7


class Script(NamedTuple):
    """A stream is `opening`, the `tokens`, then `closing`; `failure` cuts it short."""

    opening: bytes
    tokens: list[bytes]
    closing: bytes
    failure: bytes


@functools.lru_cache(maxsize=8)
def script(count: int, *, tgi: bool, framed: bool) -> Script:
    """A stream of `count` tokens in TGI's format or OpenAI's; `framed` for SageMaker."""
    words = list(itertools.islice(itertools.cycle(_WORDS), count))
    events = _tgi(words) if tgi else _openai(words)
    if not framed:
        return events
    failure = _frame(
        {
            ":exception-type": "ModelStreamError",
            ":content-type": "application/json",
            ":message-type": "exception",
        },
        orjson.dumps({"Message": _FAILURE, "ErrorCode": "StreamBroken"}),
    )
    tokens = [_part(token) for token in events.tokens]
    return Script(_part(events.opening), tokens, _part(events.closing), failure)


def _openai(words: list[str]) -> Script:
    def chunk(**fields: Any) -> bytes:
        head = {"id": "chatcmpl-simulated", "object": "chat.completion.chunk", "model": "simulated"}
        return _event(head | fields)

    def delta(finish_reason: str | None = None, **fields: str) -> bytes:
        return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    usage = {"prompt_tokens": 0, "completion_tokens": len(words), "total_tokens": len(words)}
    done = b"data: [DONE]\n\n"
    return Script(
        opening=delta(role="assistant", content=""),
        tokens=[delta(content=word) for word in words],
        closing=delta("length") + chunk(choices=[], usage=usage) + done,
        failure=_event({"error": {"message": _FAILURE, "type": "server_error"}}) + done,
    )


def _tgi(words: list[str]) -> Script:
    def token(index: int, word: str) -> bytes:
        last = index == len(words)
        return _event(
            {
                "index": index,
                "token": {"id": index, "text": word, "logprob": 0.0, "special": False},
                "generated_text": "".join(words) if last else None,
                "details": {"finish_reason": "length", "generated_tokens": index} if last else None,
            }
        )

    tokens = [token(index, word) for index, word in enumerate(words, start=1)]
    return Script(b"", tokens, b"", _event({"error": _FAILURE, "error_type": "generation"}))


def _event(data: dict[str, Any]) -> bytes:
    return b"data: " + orjson.dumps(data) + b"\n\n"


def _part(payload: bytes) -> bytes:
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
