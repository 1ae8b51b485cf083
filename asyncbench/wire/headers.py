"""Reads headers from the raw head of a reply."""

from collections.abc import Iterator, Mapping
from typing import Final

REQUEST_IDS = ("x-amzn-requestid", "x-request-id", "x-amz-request-id", "request-id")
VARIANT: Final = b"\r\nx-amzn-invoked-production-variant:"
_ERROR_TYPE: Final = b"\r\nx-amzn-errortype:"
_ENCODING: Final = b"\r\ncontent-encoding:"


def find_header(head: bytes, opening: bytes) -> tuple[int, bytes, str]:
    """Where a header's line starts, the line with both its ends, and its value."""
    return _find_header(head, head.lower(), opening)


def _find_header(head: bytes, lowered: bytes, opening: bytes) -> tuple[int, bytes, str]:
    start = lowered.find(opening)
    if start < 0:
        return 0, b"", ""
    value = head[start + len(opening) :].partition(b"\r\n")[0]
    line = head[start : start + len(opening)] + value + b"\r\n"
    return start, line, value.strip().decode(errors="replace")


class HeadSummary:
    """What a reply's head says that decides how its body is read and counted."""

    __slots__ = ("encoding", "error_type", "status", "variant")

    def __init__(self, status: int, head: bytes) -> None:
        lowered = head.lower()
        self.status = status
        self.variant = _find_header(head, lowered, VARIANT)[2]
        self.error_type = _find_header(head, lowered, _ERROR_TYPE)[2]
        self.encoding = _find_header(head, lowered, _ENCODING)[2].lower()


class ReplyHeaders(Mapping[str, str]):
    """A reply's headers, by a name in any letter case. A repeated one is joined with commas."""

    def __init__(self, head: bytes) -> None:
        self._values: dict[str, str] = {}
        for line in head.decode(errors="replace").split("\r\n")[1:]:
            name, _, value = line.partition(":")
            name, value = name.lower(), value.strip()
            self._values[name] = f"{self._values[name]}, {value}" if name in self._values else value

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def request_id_in(head: bytes) -> str | None:
    headers = ReplyHeaders(head)
    return next((headers[name] for name in REQUEST_IDS if name in headers), None)
