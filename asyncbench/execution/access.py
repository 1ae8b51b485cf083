"""Watches a worker's failures for refused or expired credentials, and masks secrets in them."""

from collections.abc import Callable

from asyncbench.core.call import Failure, Transport
from asyncbench.core.plan import Plan
from asyncbench.engine.events import Event, Refused
from asyncbench.wire.failures import masked, redact, refusal_for

_DECISIVE_REFUSALS = 20


class AccessMonitor:
    """The FailureMonitor of a real run."""

    def __init__(self, plan: Plan, transport: Transport, emit: Callable[[Event], None]) -> None:
        self._secrets, self._metadata = plan.secrets, plan.metadata
        self._transport = transport
        self._emit = emit
        self._first_refusal: Failure | None = None
        self._refused = self._unanswered = 0
        self._ended_before_this_second = self._failed_this_second = self._expired_this_second = 0

    def mask(self, text: str) -> str:
        return masked(text, (*self._secrets, *self._transport.secrets()))

    def redact(self, message: str) -> str:
        return redact(message, (*self._secrets, *self._transport.secrets()))

    def failed(self, failure: Failure, ended: int) -> None:
        self._failed_this_second += 1
        self._expired_this_second += failure.keys_expired
        if failure.refusal:
            self._first_refusal = self._first_refusal or failure
            self._refused += 1
            if self._refused == _DECISIVE_REFUSALS:
                self._report_if_all_refused(ended)
        elif failure.status is None:
            self._unanswered += 1

    def second_ended(self, ended: int) -> None:
        all_failed = self._failed_this_second == ended - self._ended_before_this_second
        if all_failed and self._expired_this_second:
            self._transport.keys_expired()
        self._ended_before_this_second = ended
        self._failed_this_second = self._expired_this_second = 0

    def run_ended(self, ended: int) -> None:
        self._report_if_all_refused(ended)

    def _report_if_all_refused(self, ended: int) -> None:
        if (failure := self._first_refusal) and self._refused == ended - self._unanswered:
            reply = self.redact(f"{failure.status} {failure.code or ''}: {failure.message}")
            advice = refusal_for(failure, self._metadata)
            self._emit(Refused(f"The target refused every request ({reply}). {advice}"))
