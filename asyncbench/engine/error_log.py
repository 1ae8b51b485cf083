"""Groups failures, in bounded memory."""

from collections.abc import Callable

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.metrics.tally import ErrorGroup, ErrorKey


class ErrorLog:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._presentable = redact
        self._kinds: dict[tuple[str, int | None, str | None], tuple[ErrorKey, str]] = {}
        self._groups: dict[ErrorKey, ErrorGroup] = {}

    def add(self, failure: Failure, request: int, warmup: bool, at_us: int, count: int = 1) -> None:
        kind = failure[:3]
        if kind not in self._kinds and len(self._kinds) >= limits.ERROR_GROUPS:
            kind = (failure.outcome, None, "other")
        if kind not in self._kinds:
            code = kind[2] and self._presentable(kind[2])
            key = ErrorKey(failure.outcome.value, kind[1], code, 0, False)
            self._kinds[kind] = key, self._presentable(failure.message)
        (outcome, status, code, _, _), message = self._kinds[kind]
        key = ErrorKey(outcome, status, code, request, warmup)
        first_us, _, _, earlier = self._groups.get(key) or (at_us, "", 0, 0)
        self._groups[key] = ErrorGroup(first_us, message, at_us, earlier + count)

    def take(self) -> dict[ErrorKey, ErrorGroup]:
        groups, self._groups = self._groups, {}
        return groups
