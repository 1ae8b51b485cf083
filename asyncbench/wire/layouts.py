"""Recognises a reply that is laid out as an earlier one was, so that it need not be parsed.

An endpoint's replies have the same head again and again, apart from the date and the request's
id. A reply that has a parsed one's size, and its bytes everywhere else in the head, says the same,
unless its id is so much shorter that exactly one more header fits there. Ids keep their length.
"""

import re
from collections.abc import Callable
from struct import Struct
from typing import Final

from asyncbench.core.call import Failure
from asyncbench.wire.headers import REQUEST_IDS, HeadSummary

_CHANGING_VALUE = re.compile(
    rb"\r\n(?:date|%b):([^\r]*)" % "|".join(REQUEST_IDS).encode(), re.IGNORECASE
)
_LEARN_EVERY: Final = 64  # replies, since learning costs more than parsing, and may never pay
_MOST_LAYOUTS = 1024


class ReplyLayout:
    """The form of a whole reply. Another has it if `fixed_parts_of` that one is `fixed_parts`."""

    __slots__ = ("body_at", "error_body", "failure", "fixed_parts", "fixed_parts_of", "summary")

    def __init__(self, reply: bytes, body_at: int, summary: HeadSummary) -> None:
        self.body_at, self.summary = body_at, summary
        # The last error that came in this form, and its body.
        self.failure: Failure | None = None
        self.error_body = b""
        fields, at = "", 0
        for found in _CHANGING_VALUE.finditer(reply, 0, body_at):
            fields += f"{found.start(1) - at}s{len(found[1])}x"
            at = found.end(1)
        fields += f"{body_at - at}s{len(reply) - body_at}x"
        self.fixed_parts_of: Callable[[bytes], object] = Struct(fields).unpack
        self.fixed_parts = self.fixed_parts_of(reply)


class Layouts:
    """The layouts that the connections to one target have seen, by the size of the reply."""

    __slots__ = ("_parsed", "by_size")

    def __init__(self) -> None:
        self.by_size: dict[int, ReplyLayout] = {}
        self._parsed = 0

    def wants_another(self) -> bool:
        """Asked after each reply that had to be parsed."""
        self._parsed += 1
        return self._parsed % _LEARN_EVERY == 1

    def learn(self, reply: bytes, body_at: int, summary: HeadSummary) -> None:
        if len(self.by_size) >= _MOST_LAYOUTS:
            self.by_size.clear()
        self.by_size[len(reply)] = ReplyLayout(reply, body_at, summary)
