"""Groups a worker's failures and notices by their kind, and keeps the first of each."""

from collections import Counter
from collections.abc import Callable
from traceback import format_exception

from asyncbench.core import limits
from asyncbench.core.call import CallDetails, Failure, Notice
from asyncbench.core.errors import as_unicode
from asyncbench.metrics.tally import NOTICE_EXAMPLE, ErrorGroup, ErrorKey, KeptFailure
from asyncbench.wire.headers import request_id_in

_BODY_CHARACTERS = 2_000
_TRACE_CHARACTERS = 8_000


class OpenGroup:
    """An ErrorGroup that is still being added to."""

    __slots__ = ("count", "first_us", "has_room", "key", "last_us", "message")

    def __init__(self, key: ErrorKey, message: str, at_us: int) -> None:
        self.key, self.message = key, message
        self.first_us = self.last_us = at_us
        self.count = 0
        self.has_room = True  # as far as is known, in the FailureLog


class ErrorLog:
    """The failures since the last take."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._kinds: dict[tuple[str, int | None, str | None, int | None], tuple[ErrorKey, str]] = {}
        self._groups: dict[ErrorKey, OpenGroup] = {}
        self._last: tuple[Failure, int, bool, OpenGroup] | None = None

    def add(
        self, failure: Failure, request: int, warmup: bool, at_us: int, count: int
    ) -> OpenGroup:
        last = self._last
        # A repeated error is the same object, which spares looking its group up.
        if last is not None and last[0] is failure and last[1] == request and last[2] == warmup:
            group = last[3]
        else:
            group = self._group_of(failure, request, warmup, at_us)
            self._last = failure, request, warmup, group
        group.last_us = at_us
        group.count += count
        return group

    def _group_of(self, failure: Failure, request: int, warmup: bool, at_us: int) -> OpenGroup:
        kind = (failure.outcome, failure.status, failure.code, failure.original_status)
        if kind not in self._kinds and len(self._kinds) >= limits.ERROR_GROUPS:
            kind = (failure.outcome, None, "other", None)
        if kind not in self._kinds:
            code = kind[2] and self._redact(kind[2])
            key = ErrorKey(failure.outcome.value, kind[1], code, 0, False, kind[3])
            self._kinds[kind] = key, self._redact(failure.message)
        (outcome, status, code, _, _, original_status), message = self._kinds[kind]
        key = ErrorKey(outcome, status, code, request, warmup, original_status)
        if key not in self._groups:
            self._groups[key] = OpenGroup(key, message, at_us)
        return self._groups[key]

    def take(self) -> dict[ErrorKey, ErrorGroup]:
        groups, self._groups, self._last = self._groups, {}, None
        return {
            key: ErrorGroup(each.first_us, each.message, each.last_us, each.count)
            for key, each in groups.items()
        }


class FailureLog:
    """The first few failures of each group in the run, with what came back."""

    def __init__(self, mask: Callable[[str], str], redact: Callable[[str], str]) -> None:
        self._mask, self._redact = mask, redact
        self._counts: Counter[tuple[object, ...]] = Counter()
        self._kept: list[KeptFailure] = []

    def claim(self, key: ErrorKey) -> bool:
        """Takes a place in the failure's group, if one is left."""
        group = key.group
        self._counts[group] += 1
        return self._counts[group] <= limits.FAILURES_KEPT

    def add(
        self,
        key: ErrorKey,
        failure: Failure,
        at_us: int,
        request: str,
        model: str | None,
        details: CallDetails,
        trace_row: str | None,
    ) -> None:
        reply = details.reply
        request_id = request_id_in(reply.head) if reply else None
        traceback = self._mask(_traceback(failure.error)) if failure.error else None
        self._kept.append(
            KeptFailure(
                at_us,
                key.warmup,
                key.outcome,
                key.status,
                key.code,
                key.original_status,
                self._redact(failure.message),
                self._redact(request),
                model and self._redact(model),
                self._redact(request_id) if request_id else None,
                self._start_of(reply.body) if reply else None,
                traceback and traceback[-_TRACE_CHARACTERS:],
                trace_row,
                self._start_of(details.captured.data) if details.captured else None,
            )
        )

    def _start_of(self, body: bytes | bytearray) -> str:
        text = body[: limits.ERROR_BODY_BYTES].decode(errors="replace")
        return self._mask(text)[:_BODY_CHARACTERS]

    def take(self) -> tuple[KeptFailure, ...]:
        kept, self._kept = self._kept, []
        return tuple(kept)


def _traceback(error: BaseException) -> str:
    """The traceback from where the hook was called."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("asyncbench."):
        frames = frames.tb_next
    return as_unicode("".join(format_exception(type(error), error, frames)))


class NoticeLog:
    """The notices since the last take, by code."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._groups: dict[str, ErrorGroup] = {}

    def add(self, notice: Notice, at_us: int) -> None:
        if notice.code not in self._groups:
            example = NOTICE_EXAMPLE + self._redact(notice.example) if notice.example else ""
            self._groups[notice.code] = ErrorGroup(at_us, notice.message + example, at_us, 0)
        first_us, message, _, earlier = self._groups[notice.code]
        self._groups[notice.code] = ErrorGroup(first_us, message, at_us, earlier + notice.count)

    def take(self) -> dict[str, ErrorGroup]:
        groups, self._groups = self._groups, {}
        return groups
