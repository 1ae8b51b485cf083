"""Reads headers from the raw head of a reply."""

from collections.abc import Iterator, Mapping

_REQUEST_IDS = ("x-amzn-requestid", "x-request-id", "x-amz-request-id", "request-id")


def find_header(head: bytes, opening: bytes) -> tuple[int, bytes, str]:
    """Where a header's line starts, the line with both its ends, and its value."""
    start = head.lower().find(opening)
    if start < 0:
        return 0, b"", ""
    value = head[start + len(opening) :].partition(b"\r\n")[0]
    line = head[start : start + len(opening)] + value + b"\r\n"
    return start, line, value.strip().decode(errors="replace")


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
    return next((headers[name] for name in _REQUEST_IDS if name in headers), None)
