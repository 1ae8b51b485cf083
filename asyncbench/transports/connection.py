"""One HTTP/1.1 connection, which carries one request at a time. This is the hot path."""

import asyncio
import ssl
from contextlib import suppress
from time import perf_counter_ns, time_ns
from typing import Protocol

from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.units import KIB
from asyncbench.transports.dialer import Link
from asyncbench.transports.network_failures import (
    CLOSED,
    RACE_WINDOW_NS,
    RESET,
    STALE,
    connection_failure,
)
from asyncbench.wire.encoder import Encoder
from asyncbench.wire.reply import ReplyParser

_SLICE = 256 * KIB
_SLICES_PER_TURN = 4


class Owner(Protocol):
    def release(self, connection: "Connection") -> None: ...

    def forget(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    __slots__ = (
        *("_call", "_done", "_encoder", "_is_paused", "_listener", "_owner", "_parser"),
        *("_race_window_ns", "_transport", "_upload", "idle_since", "tls"),
    )

    def __init__(
        self,
        link: Link,
        set_up_ns: int,
        encoder: Encoder,
        parser: ReplyParser,
        owner: Owner,
        listener: Listener,
    ) -> None:
        self.tls = link.tls
        self.idle_since = perf_counter_ns()
        self._transport = link.transport
        self._encoder, self._parser = encoder, parser
        self._owner, self._listener, self._done = owner, listener, listener.done
        self._race_window_ns = RACE_WINDOW_NS + set_up_ns  # which holds a round trip or two
        self._call: Call | None = None
        self._upload: memoryview | None = None  # what is left of a large body
        self._is_paused = False
        link.transport.set_protocol(self)
        # With no room to buffer, uvloop writes at once and not at the end of the turn, so that
        # `sent` is true; and we hear as soon as the socket is full.
        if link.transport.get_extra_info("sslcontext") is None:  # TLS to a proxy would hang on it
            link.transport.set_write_buffer_limits(0)

    @property
    def has_replied(self) -> bool:
        return self._parser.has_replied

    def send(self, call: Call) -> None:
        encoder, now = self._encoder, perf_counter_ns()
        message = encoder.ready.get(call.pick)
        if message is None or now >= encoder.fresh_until or call.extras is not None:
            message = encoder.encode(call, now, time_ns())
            now = perf_counter_ns()
        data, large_body, kind = message
        call.sent = now
        call.holder = self
        self._call = call
        self._parser.expect(call, kind)
        try:
            self._transport.write(data if self.tls is None else self.tls.encrypt(data))
        except (RuntimeError, ssl.SSLError):  # it has just closed; connection_lost ends the call
            self._transport.abort()
        if large_body:
            self._upload = memoryview(large_body)
            self._write_on()

    def data_received(self, data: bytes) -> None:
        now, call, tls = perf_counter_ns(), self._call, self.tls
        if tls is not None:
            try:
                data = tls.decrypt(data)
            except ssl.SSLError as error:
                self._lose(connection_failure("tls", f"TLS failed: {error.reason}"), cleanly=False)
                return
            if tls.is_closed:
                self._lose(CLOSED, cleanly=True, last_words=data)
                return
            if not data:
                return
        if call is None:  # whatever this is, it must not pass for the next request's reply
            self.close()
        elif self._parser.feed(data, now):
            self._call = None
            if self._parser.is_reusable and self._upload is None and not self._is_paused:
                self.idle_since = now
                self._owner.release(self)
            else:
                self.close()
            self._done(call)

    def eof_received(self) -> None:
        self._lose(CLOSED, cleanly=True)

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None and not isinstance(error, OSError):
            self._listener.crash(error)
        elif self._call is not None and (self._upload is not None or self._is_paused):
            self._lose(RESET, cleanly=False, last_words=self._salvage())
        else:
            self._lose(RESET, cleanly=False)

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self._write_on()

    def close(self) -> None:
        """Its call, if it has one, is not reported. A polite close could hang on a silent peer."""
        self._call = self._upload = None
        self._transport.abort()
        self._owner.forget(self)

    def _write_on(self) -> None:
        for _ in range(_SLICES_PER_TURN):
            if self._upload is None or self._is_paused or self._transport.is_closing():
                return
            piece, self._upload = self._upload[:_SLICE], self._upload[_SLICE:] or None
            self._transport.write(piece if self.tls is None else self.tls.encrypt(piece))
        asyncio.get_running_loop().call_soon(self._write_on)

    def _lose(self, cut: Failure, *, cleanly: bool, last_words: bytes = b"") -> None:
        call, now = self._call, perf_counter_ns()
        self.close()
        if call is None:
            return
        if not (last_words and self._parser.feed(last_words, now)):
            is_race = not call.first_byte and now - call.sent < self._race_window_ns
            was_kept = self.has_replied or call.sent - self.idle_since > RACE_WINDOW_NS
            self._parser.closed(STALE if is_race and was_kept else cut, now, cleanly=cleanly)
        self._done(call)

    def _salvage(self) -> bytes:
        """A server that refuses a body answers and hangs up, and our write may fail first."""
        with (
            suppress(OSError, AttributeError),
            self._transport.get_extra_info("socket").dup() as twin,
        ):
            twin.setblocking(False)
            data: bytes = twin.recv(64 * KIB)
            return data if self.tls is None else self.tls.decrypt(data)
        return b""
