"""Groups a worker's failures and notices by their kind, keeping the first message of each."""

from collections.abc import Callable

from asyncbench.core import limits
from asyncbench.core.call import Failure, Notice
from asyncbench.metrics.tally import ErrorGroup, ErrorKey


class ErrorLog:
    """The failures since the last take."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._kinds: dict[tuple[str, int | None, str | None, int | None], tuple[ErrorKey, str]] = {}
        self._groups: dict[ErrorKey, ErrorGroup] = {}

    def add(self, failure: Failure, request: int, warmup: bool, at_us: int, count: int = 1) -> None:
        kind = (failure.outcome, failure.status, failure.code, failure.original_status)
        if kind not in self._kinds and len(self._kinds) >= limits.ERROR_GROUPS:
            kind = (failure.outcome, None, "other", None)
        if kind not in self._kinds:
            code = kind[2] and self._redact(kind[2])
            key = ErrorKey(failure.outcome.value, kind[1], code, 0, False, kind[3])
            self._kinds[kind] = key, self._redact(failure.message)
        (outcome, status, code, _, _, original_status), message = self._kinds[kind]
        key = ErrorKey(outcome, status, code, request, warmup, original_status)
        first_us, _, _, earlier = self._groups.get(key) or (at_us, "", 0, 0)
        self._groups[key] = ErrorGroup(first_us, message, at_us, earlier + count)

    def take(self) -> dict[ErrorKey, ErrorGroup]:
        groups, self._groups = self._groups, {}
        return groups


class NoticeLog:
    """The notices since the last take, by code."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._groups: dict[str, ErrorGroup] = {}

    def add(self, notice: Notice, at_us: int) -> None:
        if notice.code not in self._groups:
            example = f" The first: {self._redact(notice.example)}" if notice.example else ""
            self._groups[notice.code] = ErrorGroup(at_us, notice.message + example, at_us, 0)
        first_us, message, _, earlier = self._groups[notice.code]
        self._groups[notice.code] = ErrorGroup(first_us, message, at_us, earlier + notice.count)

    def take(self) -> dict[str, ErrorGroup]:
        groups, self._groups = self._groups, {}
        return groups
