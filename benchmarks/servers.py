"""Small servers whose timing is known, each in a process of its own on the server's core.

Each keeps its own log, and prints it as JSON when its stdin closes.
"""

import asyncio
import heapq
import json
import math
import random
import struct
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import httptools
import orjson

from asyncbench.core.aio import new_loop
from benchmarks.rig import ENVIRONMENT, SERVER_CORE, free_port, on_core, wait_for_port

FREEZE_S = (4, 6)
LATE_BODY_S = 0.2
FIRST_TOKEN_S, TOKEN_S, TOKENS = 0.1, 0.02, 100
RESTART_EVERY_S, DOWN_S = 60, 1

# The behaviours of `by_path`.
_SLOW_S = 0.6
_SLOW_ONE_IN = {"blemished": 50, "slow": 1, "slow_tail": 4}
_THROTTLES_ONE_IN = {"blemished": 101, "throttling": 5}
_WORKERS = {"queueing": 5, "overloaded": 1}

_HEAD, _BODY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", b"{}"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_SSE_HEAD = _STREAM_HEAD[:-2] + b"Content-Type: text/event-stream\r\n\r\n"
_LAST_CHUNK = b"0\r\n\r\n"
_THROTTLE = (
    b"HTTP/1.1 400 Bad\r\nx-amzn-ErrorType: ThrottlingException\r\nContent-Length: %d\r\n\r\n%b"
)


def _token_chunk() -> bytes:
    payload = b'data: {"choices": [{"index": 0, "delta": {"content": " word"}}]}\n\n'
    fields = ((b":event-type", b"PayloadPart"), (b":message-type", b"event"))
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in fields
    )
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    frame += struct.pack(">I", zlib.crc32(frame))
    return _chunk(frame)


def _chat_event(**fields: object) -> bytes:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    return _chunk(b"data: %b\n\n" % orjson.dumps(head | fields))


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


_FRAMED_TOKEN = _token_chunk()
_CHAT_TOKEN = _chat_event(choices=[{"index": 0, "delta": {"content": " word"}}])
_CHAT_FINISH = _chat_event(choices=[{"index": 0, "delta": {}, "finish_reason": "length"}])


class Peer(asyncio.Protocol):
    def __init__(self, server: "Server") -> None:
        self.server, self.is_stalled = server, False
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.server.peers.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self.server.peers.discard(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self.url, self.body = url, b""

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.server.counts["requests"] += 1
        self.server.answer(self)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)


class Server:
    def __init__(self, behaviour: str) -> None:
        self.answer: Callable[[Peer], None] = getattr(self, behaviour)
        self.peers: set[Peer] = set()
        self.counts: Counter[str] = Counter()
        self.times: dict[str, list[float]] = {"arrivals": [], "first_token": [], "per_token": []}
        self._later = asyncio.get_running_loop().call_later
        self._due: dict[int, list[Iterator[bool]]] = {}
        self._free_at: list[float] = []
        self._random = random.Random(1)
        self.tokens_by_second: Counter[int] = Counter()

    def prompt(self, peer: Peer) -> None:
        self.times["arrivals"].append(time.perf_counter())
        peer.write(_HEAD + _BODY)

    def freezing(self, peer: Peer) -> None:
        self.times["arrivals"].append(time.perf_counter())
        age_s = self.times["arrivals"][-1] - self.times["arrivals"][0]
        wait_s = FREEZE_S[1] - age_s if FREEZE_S[0] <= age_s < FREEZE_S[1] else 0
        self._later(wait_s, peer.write, _HEAD + _BODY)

    def late_body(self, peer: Peer) -> None:
        peer.write(_HEAD)
        self._later(LATE_BODY_S, peer.write, _BODY)

    def streaming(self, peer: Peer) -> None:
        arrived = time.perf_counter()
        peer.write(_STREAM_HEAD)
        stream = self._tokens(peer, arrived, _FRAMED_TOKEN, TOKENS, _LAST_CHUNK)
        self._schedule([stream], round((arrived + FIRST_TOKEN_S) * 1000))

    def chatting(self, peer: Peer) -> None:
        """OpenAI's chat API, where a word is a token."""
        arrived, asked = time.perf_counter(), orjson.loads(peer.body)
        tokens = asked.get("max_tokens") or asked["max_completion_tokens"]
        words = sum(message["content"].count(" ") + 1 for message in asked["messages"])
        self.counts["input_tokens"] += words
        usage = {
            "prompt_tokens": words,
            "completion_tokens": tokens,
            "total_tokens": words + tokens,
        }
        details = {"prompt_tokens_details": {"cached_tokens": 0}}
        ending = _CHAT_FINISH + _chat_event(choices=[], usage=usage | details)
        ending += _chunk(b"data: [DONE]\n\n") + _LAST_CHUNK
        peer.write(_SSE_HEAD)
        stream = self._tokens(peer, arrived, _CHAT_TOKEN, tokens, ending)
        self._schedule([stream], round((arrived + FIRST_TOKEN_S) * 1000))

    def _tokens(
        self, peer: Peer, arrived: float, token: bytes, count: int, ending: bytes
    ) -> Iterator[bool]:
        """Writes one token at each step."""
        first = time.perf_counter()
        for _ in range(count - 1):
            peer.write(token)
            yield True
        peer.write(token + ending)
        self.counts["tokens"] += count
        self.times["first_token"].append(first - arrived)
        if count > 1:
            self.times["per_token"].append((time.perf_counter() - first) / (count - 1))

    def _schedule(self, streams: list[Iterator[bool]], due_ms: int) -> None:
        """Streams due in one millisecond share a timer, or the server would be the bottleneck."""
        if due_ms not in self._due:
            self._later(due_ms / 1000 - time.perf_counter(), self._step, due_ms)
        self._due.setdefault(due_ms, []).extend(streams)

    def _step(self, due_ms: int) -> None:
        self.tokens_by_second[int(time.perf_counter())] += len(self._due[due_ms])
        if going_on := [stream for stream in self._due.pop(due_ms) if next(stream, False)]:
            self._schedule(going_on, due_ms + round(TOKEN_S * 1000))

    def by_path(self, peer: Peer) -> None:
        """Behaves as the first part of the path says. The second is the model."""
        _, kind, model = peer.url.decode().split("/")
        count, wait_s = self.counts["requests"], self._random.uniform(0.015, 0.025)
        if count % _THROTTLES_ONE_IN.get(kind, math.inf) == 0:
            peer.write(_THROTTLE % (2, _BODY))
            return
        if kind == "hanging" and count % 2:
            return
        is_cold = kind == "slow_model" and model == "rare"
        if is_cold or count % _SLOW_ONE_IN.get(kind, math.inf) == 0:
            wait_s = _SLOW_S
        if kind in _WORKERS:
            now = time.perf_counter()
            self._free_at = self._free_at or [now] * _WORKERS[kind]
            ends = max(now, self._free_at[0]) + wait_s
            heapq.heapreplace(self._free_at, ends)
            wait_s = ends - now
        self._later(wait_s, peer.write, _HEAD + _BODY)

    def faulty(self, peer: Peer) -> None:
        luck = self._random.random()
        if luck < 0.001:
            self.counts["reset"] += 1
            peer.transport.abort()
        elif luck < 0.002:
            self.counts["stalled"] += 1
            peer.is_stalled = True
        elif luck < 0.022:
            self.counts["throttled"] += 1
            body = b'{"message": "Rate exceeded, request %d"}' % self.counts["requests"]
            peer.write(_THROTTLE % (len(body), body))
        else:
            self.counts["ok"] += 1
            peer.write(_HEAD + _BODY)


async def _serve(behaviour: str, port: int) -> None:
    server, loop = Server(behaviour), asyncio.get_running_loop()
    told_to_end = loop.run_in_executor(None, sys.stdin.read)
    while not told_to_end.done():
        listener = await loop.create_server(lambda: Peer(server), "127.0.0.1", port, backlog=4096)
        await asyncio.wait(
            [told_to_end], timeout=RESTART_EVERY_S if behaviour == "faulty" else None
        )
        listener.close()
        if not told_to_end.done():
            server.counts["restarts"] += 1
            for peer in list(server.peers):
                server.counts["stalls_cut"] += peer.is_stalled
                peer.transport.close()
            await asyncio.sleep(DOWN_S)
    by_second = list(server.tokens_by_second.values())
    print(json.dumps({**server.counts, **server.times, "tokens_by_second": by_second}))


@dataclass
class Served:
    url: str
    log: dict[str, Any] = field(default_factory=dict)  # filled when the block is left


@contextmanager
def serve(behaviour: str) -> Iterator[Served]:
    port = free_port()
    command = on_core(SERVER_CORE, [sys.executable, "-m", "benchmarks.servers", behaviour, port])
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=pipe, stdout=pipe) as process:
        wait_for_port(port)
        served = Served(f"http://127.0.0.1:{port}")
        yield served
        served.log = json.loads(process.communicate()[0])


if __name__ == "__main__":
    new_loop().run_until_complete(_serve(sys.argv[1], int(sys.argv[2])))
