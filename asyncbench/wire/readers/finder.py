"""Looks for `expect.contains` in a reply's body."""

from asyncbench.core.call import Failure
from asyncbench.core.plan import MODEL_MARK, RequestKind
from asyncbench.core.request import Outcome


class TextFinder:
    """Looks for `expect.contains` in bytes that come in pieces."""

    def __init__(self, kind: RequestKind) -> None:
        self.is_found = not kind.expect_contains
        self._wanted = kind.expect_contains or b""
        if kind.expected_model is not None:
            self._wanted = self._wanted.replace(MODEL_MARK.encode(), kind.expected_model.encode())
        self._tail = b""

    def feed(self, data: bytes) -> None:
        if not self.is_found:
            seen = self._tail + data
            self.is_found = self._wanted in seen
            self._tail = seen[-len(self._wanted) :]

    def failure(self, status: int) -> Failure | None:
        if self.is_found:
            return None
        message = f"The reply does not contain {self._wanted.decode(errors='replace')!r}"
        return Failure(Outcome.BAD_RESPONSE, status, "expect", message)
