"""TLS without I/O. Driving it from a plain protocol is far cheaper than the event loop's layer."""

import ssl
from collections.abc import Callable

_LARGEST_RECORD = 16_384


class Tls:
    """The client's end of one TLS connection."""

    __slots__ = ("_incoming", "_outgoing", "_read", "_tls", "_write", "is_closed")

    def __init__(self, context: ssl.SSLContext, host: str, session: ssl.SSLSession | None) -> None:
        self.is_closed = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_hostname=host, session=session
        )
        # SSLObject only passes these two on, and each request would pay twice for the detour.
        inner = getattr(self._tls, "_sslobj", self._tls)
        self._read: Callable[[int], bytes] = inner.read
        self._write: Callable[[bytes | memoryview], int] = inner.write

    @property
    def session(self) -> ssl.SSLSession | None:
        return self._tls.session

    def handshake(self, received: bytes) -> tuple[bytes, bool]:
        """Returns what to send next, and whether the handshake is over. Raises ssl.SSLError."""
        self._incoming.write(received)
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return self._outgoing.read(), False
        return self._outgoing.read(), True

    def encrypt(self, data: bytes | memoryview) -> bytes:
        self._write(data)
        return self._outgoing.read()

    def decrypt(self, received: bytes) -> bytes:
        """Returns the plain text of the records that are now complete. Raises ssl.SSLError."""
        incoming, read, records = self._incoming, self._read, []
        incoming.write(received)
        try:
            # Asking what is pending spares the exception that would end nearly every read.
            while incoming.pending:
                if not (record := read(_LARGEST_RECORD)):
                    self.is_closed = True
                    break
                records.append(record)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.is_closed = True
        return b"".join(records)
