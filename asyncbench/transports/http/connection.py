"""One HTTP/1.1 connection, which carries one request at a time. This is the hot path."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter_ns, time_ns
from typing import Final, Protocol, cast

from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.units import KIB
from asyncbench.transports.failures import CLOSED, RACE_WINDOW_NS, RESET, STALE, connection_failure
from asyncbench.transports.http.dialer import OpenSocket
from asyncbench.transports.http.silent_close import ReplyType
from asyncbench.wire.encoder import Encoder
from asyncbench.wire.reply import ReplyParser

_SLICE = 256 * KIB
_SLICES_PER_TURN = 4
_LARGEST_HELD: Final = 16 * KIB
_TASK_TURNS = 2  # a scenario goes on in the first, and its user's next round begins in the second


class Owner(Protocol):
    """The pool, which is told when a connection comes free or closes."""

    def release(self, connection: "Connection") -> None: ...

    def forget(self, connection: "Connection") -> None: ...


class Connection:
    """Sends requests and reads replies, in steps that a Batch calls if a reply set them off.

    It is its socket's asyncio.Protocol, but a compiled class cannot inherit from that.
    """

    __slots__ = (
        "_batch", "_call", "_can_write", "_done", "_encoder", "_listener", "_owner", "_parser",
        "_race_window_ns", "_received", "_received_at", "_transport", "_unsent", "_upload",
        "busy_since", "idle_since", "is_closed_by_server", "tls",
    )  # fmt: skip

    def __init__(
        self,
        opened: OpenSocket,
        encoder: Encoder,
        parser: ReplyParser,
        batch: "Batch",
        owner: Owner,
        listener: Listener,
    ) -> None:
        self.tls = opened.tls
        self.idle_since = self.busy_since = perf_counter_ns()
        self._transport = opened.transport
        self._encoder, self._parser = encoder, parser
        self._batch, self._owner = batch, owner
        self._listener, self._done = listener, listener.done
        self._race_window_ns = RACE_WINDOW_NS + opened.took_ns  # which holds a round trip or two
        self._call: Call | None = None
        self._upload: memoryview | None = None  # what is left of a large body
        self._unsent = self._received = b""
        self._received_at = 0
        self._can_write = True
        self.is_closed_by_server = False
        opened.transport.set_protocol(cast(asyncio.Protocol, self))
        # With no room to buffer, uvloop writes at once and not at the end of the turn, so that
        # `sent` is true; and we hear as soon as the socket is full.
        if opened.transport.get_extra_info("sslcontext") is None:  # TLS to a proxy would hang on it
            opened.transport.set_write_buffer_limits(0)

    @property
    def replies(self) -> int:
        return self._parser.replies

    @property
    def last_reply(self) -> ReplyType:
        return ReplyType(self._parser.is_stream, self._parser.status)

    def was_closed_silently(self, window_ns: int) -> bool:
        """Whether the server has closed it, that soon after a reply which said keep-alive."""
        if not (self.is_closed_by_server and self._parser.awaits_reuse):
            return False
        return perf_counter_ns() - self._parser.fed_at < window_ns

    def send(self, call: Call) -> None:
        encoder, outgoing = self._encoder, self._batch.outgoing
        # Whichever of the two waited for the other, this is about now, and reads no clock.
        now = call.started if call.started > self.idle_since else self.idle_since
        call.holder = self
        self._call = call
        message = encoder.ready.get(call.pick)
        if message is None or now >= encoder.fresh_until or call.details is not None:
            if outgoing is not None:
                self._batch.unencoded.append(self)
                outgoing.append(self)
                return
            message = encoder.encode(call, perf_counter_ns(), time_ns())
        # As in `encode`, but one more call would slow the commonest request.
        self._unsent, large_body, kind = message
        if large_body:
            self._upload = memoryview(large_body)
        self._parser.expect(call, kind)
        if outgoing is not None:
            outgoing.append(self)
            return
        if self.tls is not None:
            self.encrypt()
        self.write()

    def encode(self) -> None:
        if (call := self._call) is None:  # it was cancelled on its way through the batch
            return
        self._unsent, large_body, kind = self._encoder.encode(call, perf_counter_ns(), time_ns())
        if large_body:
            self._upload = memoryview(large_body)
        self._parser.expect(call, kind)

    def encrypt(self) -> None:
        assert self.tls
        try:
            self._unsent = self.tls.encrypt(self._unsent)
        except ssl.SSLError:  # connection_lost ends the call
            self._unsent = b""
            self._transport.abort()

    def write(self) -> None:
        if (call := self._call) is None:  # it was cancelled on its way through the batch
            return
        call.sent = self.busy_since = perf_counter_ns()
        try:
            self._transport.write(self._unsent)
        except RuntimeError:  # it has just closed; connection_lost ends the call
            self._transport.abort()
        self._unsent = b""
        if self._upload is not None:
            self._continue_upload()

    def data_received(self, data: bytes) -> None:
        if self._received:
            self._batch.run()
        self._received, self._received_at = data, perf_counter_ns()
        if self._call is None:  # in a batch it could get a call, and take this for the reply
            if self.tls is not None:
                self.decrypt()
            self.parse()
            return
        self._batch.add(self)
        if len(data) > _LARGEST_HELD:  # such reads would pile up
            self._batch.run()

    def decrypt(self) -> None:
        assert self.tls
        try:
            self._received = self.tls.decrypt(self._received)
        except ssl.SSLError as error:
            self._on_closed(connection_failure("tls", f"TLS failed: {error.reason}"), cleanly=False)
            return
        if self.tls.is_closed:
            self.is_closed_by_server = True
            self._on_closed(CLOSED, cleanly=True, final_data=self._received)

    def parse(self) -> bool:
        """Parses what was read, and says whether the reply has ended."""
        data, self._received = self._received, b""
        if not data:
            return False
        if self._call is None:  # nobody asked for this
            self.close()
            return False
        return self._parser.feed(data, self._received_at)

    def finish(self) -> None:
        if (call := self._call) is None:
            return
        # The parser keeps the call, so this spares a closed connection a wait for the collector.
        self._call = call.holder = None
        self.idle_since = self._received_at
        if self._parser.is_reusable and self._upload is None and self._can_write:
            self._owner.release(self)
        else:
            self.close()
        self._done(call)

    def eof_received(self) -> None:
        self._take_last_read()
        self._on_closed(CLOSED, cleanly=True)

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None and not isinstance(error, OSError):
            self._listener.crash(error)
            return
        was_writing = self._upload is not None or not self._can_write
        self._take_last_read()
        final_data = self._read_early_reply() if was_writing and self._call is not None else b""
        self._on_closed(RESET, cleanly=False, final_data=final_data)

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write = True
        self._continue_upload()

    def close(self) -> None:
        """Aborts the socket, without reporting its call. A graceful close could hang."""
        self._call = self._upload = None
        self._unsent = self._received = b""
        self._transport.abort()
        self._owner.forget(self)

    def _take_last_read(self) -> None:
        self.is_closed_by_server = True
        self._can_write = False
        if self._received:
            self._batch.run()

    def _continue_upload(self) -> None:
        for _ in range(_SLICES_PER_TURN):
            if self._upload is None or not self._can_write or self._transport.is_closing():
                return
            piece, self._upload = self._upload[:_SLICE], self._upload[_SLICE:] or None
            self._transport.write(piece if self.tls is None else self.tls.encrypt(piece))
        asyncio.get_running_loop().call_soon(self._continue_upload)

    def _on_closed(self, cut: Failure, *, cleanly: bool, final_data: bytes = b"") -> None:
        call, now = self._call, perf_counter_ns()
        # Before closing, or the pool would take it for a close with no reply.
        has_ended = call is not None and bool(final_data) and self._parser.feed(final_data, now)
        self.close()
        if call is None:
            return
        if not has_ended:
            is_race = not call.first_byte and now - call.sent < self._race_window_ns
            was_kept = self.replies or call.sent - self.idle_since > RACE_WINDOW_NS
            self._parser.closed(STALE if is_race and was_kept else cut, now, cleanly=cleanly)
        self._done(call)

    def _read_early_reply(self) -> bytes:
        """Reads what a server answered before it closed on an upload that it refused."""
        with (
            suppress(OSError, AttributeError),
            self._transport.get_extra_info("socket").dup() as duplicate,
        ):
            duplicate.setblocking(False)
            data: bytes = duplicate.recv(64 * KIB)
            return data if self.tls is None else self.tls.decrypt(data)
        return b""


class Batch:
    """Processes all the reads of one poll of the sockets together, one step at a time.

    The kernel, OpenSSL and the interpreter each fill a core's caches and branch predictors, so one
    step for every connection costs much less than every step for one. Arrival times are truer too,
    since no reply waits to be read while others are parsed and answered.

    With `has_tasks`, replies set requests off through tasks, which run in the loop's next turns.
    What those send in one turn is written together too.
    """

    def __init__(
        self, on_crash: Callable[[BaseException], None], *, is_tls: bool, has_tasks: bool = False
    ) -> None:
        self._has_tasks = has_tasks
        self.outgoing: list[Connection] | None = None  # while it runs: what replies set off
        self.unencoded: list[Connection] = []  # those of them that have no ready bytes
        self._incoming: list[Connection] = []
        self._on_crash, self._is_tls = on_crash, is_tls
        self._call_soon = asyncio.get_running_loop().call_soon

    def add(self, connection: Connection) -> None:
        if not self._incoming:
            self._call_soon(self.run)
        self._incoming.append(connection)

    def run(self) -> None:
        incoming, self._incoming = self._incoming, []
        self.outgoing = self.outgoing or []
        if self._has_tasks:
            self._call_soon(self._gather, _TASK_TURNS)
        try:
            if self._is_tls:
                for connection in incoming:
                    connection.decrypt()
            for connection in [each for each in incoming if each.parse()]:
                connection.finish()
        except Exception as error:
            self._on_crash(error)
        self._write(0)
        if self._has_tasks:
            self._call_soon(self._write, _TASK_TURNS)

    def together(self, sending: Callable[[], None]) -> None:
        """Writes what `sending` sends as one batch."""
        if self.outgoing is not None:
            sending()
            return
        self.outgoing = []
        try:
            sending()
        finally:
            self._write(0)

    def _gather(self, turns: int) -> None:
        """Queued just before some tasks, as `_write` is just after, so no poll comes between."""
        self.outgoing = self.outgoing or []
        if turns > 1:
            self._call_soon(self._gather, turns - 1)

    def _write(self, turns: int) -> None:
        outgoing, unencoded = self.outgoing or [], self.unencoded
        try:
            while unencoded:
                unencoded.pop().encode()
            if self._is_tls:
                for connection in outgoing:
                    connection.encrypt()
            for connection in outgoing:
                connection.write()
        except Exception as error:
            self._on_crash(error)
        finally:
            self.outgoing = None
        if turns > 1:
            self._call_soon(self._write, turns - 1)
