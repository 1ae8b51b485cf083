"""Learns whether a server closes a connection just after a reply that said it would keep it."""

from typing import NamedTuple

from asyncbench.core.call import Listener, Notice
from asyncbench.core.units import MILLISECOND

CLOSE_WINDOW_NS = 50 * MILLISECOND  # a close this soon after a reply was caused by the reply

_FIRST_HOLD_NS = 15 * MILLISECOND  # a request may be waiting for the connection
_MOST_DOUBT = 8  # so many connections must stay open before a server that closed is trusted again
_WARNING = Notice(
    "silent_close",
    "The server closes connections just after replies that say keep-alive, so the next request "
    "opens a new one, and its latency includes that. A client that reuses them will see errors.",
)


class ReplyType(NamedTuple):
    """A server may close after one type of reply only, as llama.cpp does after streams."""

    is_stream: bool
    status: int


_STREAM, _PLAIN = ReplyType(True, 200), ReplyType(False, 200)


class SilentCloses:
    """Says after which replies a connection must be held out of use, to see whether it closes.

    A request that crosses a close cannot be sent again, since the server may have read it.
    """

    def __init__(self, listener: Listener, *, has_streams: bool) -> None:
        self.doubts = {_STREAM: 1} if has_streams else {}
        self.seen = 0
        self._listener = listener

    def hold_ns(self, reply: ReplyType) -> int:
        if reply not in self.doubts:
            return 0
        return CLOSE_WINDOW_NS if self.seen else _FIRST_HOLD_NS

    def closed(self, reply: ReplyType, *, was_first: bool) -> None:
        """Notes such a close. `was_first` says that the connection had carried no other reply."""
        if reply == _PLAIN and not was_first:  # a restart, or a limit on a connection's requests
            return
        self.doubts[reply] = min(self.doubts.get(reply, 0) + 2, _MOST_DOUBT)
        self.seen += 1
        if self.doubts[reply] > 2:
            self._listener.notice(_WARNING)

    def stayed_open(self, reply: ReplyType) -> None:
        if doubt := self.doubts.pop(reply, 1) - 1:
            self.doubts[reply] = doubt
