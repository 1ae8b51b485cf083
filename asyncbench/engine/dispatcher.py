"""The one path that every request takes, in either loop: start, deadline, retries, record."""

from collections.abc import Callable, Sized
from functools import partial
from itertools import takewhile
from typing import Protocol

from asyncbench.core.call import Call, CallDetails, Failure, Transport
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine.clock import Alarm, Clock
from asyncbench.engine.recording.recorder import Recorder
from asyncbench.schedule.seeds import Stream, generator

# Starting more than this between two polls for I/O would leave replies waiting.
STARTS_PER_TURN = 64
STOPPED = Failure(Outcome.DROPPED, None, "stopped", "The generator was behind when it was stopped")

_LATE_NS = 5 * MILLISECOND
_LONGEST_EXTENSION_NS = 250 * MILLISECOND
_MOST_EXTENSIONS = 3
_FIRST_BACKOFF_NS = 50 * MILLISECOND
_LONGEST_BACKOFF_NS = 20 * SECOND
_CANCELLED = Failure(Outcome.CANCELLED)


class Starter(Protocol):
    """What the two loops start their requests on: the Dispatcher, or the runner of scenarios."""

    on_user_free: Callable[[Call], None]

    @property
    def in_flight(self) -> Sized: ...

    def start(self, call: Call, due: int, phase: int, pick: int) -> None: ...

    def drop(self, due: int, phase: int, pick: int, failure: Failure) -> None: ...


class Dispatcher:
    """Starts requests on the transport, and sees each through to its one outcome."""

    def __init__(
        self, plan: Plan, share: Share, clock: Clock, transport: Transport, recorder: Recorder
    ) -> None:
        self.in_flight: dict[Call, None] = {}  # in the order started, which is that of deadlines
        self.held: dict[Call, None] = {}  # ended, but a scenario may yet fail or tag them
        self.started = 0
        self.on_end: Callable[[Call], None] = recorder.record
        self.on_user_free: Callable[[Call], None] = lambda call: None
        self._clock, self._now = clock, clock.now
        self._transport, self._send = transport, transport.send
        self._recorder = recorder
        self._timeout_ns = plan.timeout_ns
        self._retries = plan.retries
        self._jitter = generator(plan.seed, Stream.BACKOFF, share.worker)
        self._backing_off: dict[Call, Alarm] = {}
        self._deadlines = clock.alarm(self._check_deadlines)
        self._check_at = 0
        self._extensions = 0

    def start(self, call: Call, due: int, phase: int, pick: int) -> None:
        call.index = self.started
        self.started += 1
        call.due = due
        call.phase = phase
        call.pick = pick
        call.started = self._now()
        call.sent = call.first_byte = call.waited = call.received = call.resized = 0
        call.variant = ""
        call.details = None
        self.in_flight[call] = None
        self._send(call)

    def start_prepared(self, call: Call) -> None:
        """Starts a new call whose due time, phase, pick and details are set."""
        call.index, call.started = self.started, self._now()
        self.started += 1
        self.in_flight[call] = None
        self._send(call)

    def drop(
        self, due: int, phase: int, pick: int, failure: Failure, details: CallDetails | None = None
    ) -> None:
        """Counts a request that failed without being sent."""
        call = Call()
        call.details = details
        call.index, call.due, call.phase, call.pick = self.started, due, phase, pick
        self.started += 1
        call.fail(failure, self._now())
        self._recorder.record(call)

    def done(self, call: Call) -> None:
        if call.details is not None:
            if self._will_retry(call, call.details):
                return
            call.received += call.details.earlier_received
        del self.in_flight[call]
        self.on_end(call)
        if call.user >= 0:
            self.on_user_free(call)

    def oldest_start(self) -> int:
        """When the oldest request in flight began, or with none, the time now."""
        oldest = next(iter(self.in_flight), None)
        return oldest.started if oldest else self._now()

    def watch_deadlines(self) -> None:
        """Sets the one alarm for the oldest request's deadline, since no other can be earlier."""
        self._check_at = self.oldest_start() + self._timeout_ns
        self._deadlines.set(self._check_at)

    def stop_retrying(self) -> None:
        """Turns retries off. A request that is between two attempts ends with its last failure."""
        self._retries = 0
        for call in list(self._backing_off):
            self._backing_off.pop(call).cancel()
            self.done(call)

    def abandon(self) -> None:
        for alarm in (self._deadlines, *self._backing_off.values()):
            alarm.cancel()

    def cancel_all(self) -> None:
        for call in list(self.in_flight):
            self._give_up(call)
            self._end(call, _CANCELLED)

    def _check_deadlines(self) -> None:
        now = self._now()
        late_ns = now - self._check_at
        # Replies may have come while we were not looking. Read them first, or our own pause
        # would become the target's timeout.
        if late_ns > (_LATE_NS if self._extensions else 0) and self._extensions < _MOST_EXTENSIONS:
            self._extensions += 1
            self._check_at = now + min(max(late_ns, MILLISECOND), _LONGEST_EXTENSION_NS)
            self._deadlines.set(self._check_at)
            return
        self._extensions = 0
        overdue = list(
            takewhile(lambda call: call.started + self._timeout_ns <= now, self.in_flight)
        )
        for call in overdue:
            self._end(call, self._give_up(call) or self._timeout(call))
        self.watch_deadlines()

    def _timeout(self, call: Call) -> Failure:
        if call.first_byte:
            code, where = "reading", "the reply had begun"
        elif call.sent:
            code, where = "waiting", "no reply had begun"
        else:
            code, where = "connecting", "there was no connection yet"
        message = f"Not ended within {self._timeout_ns / SECOND:g} s; {where}"
        return Failure(Outcome.TIMEOUT, None, code, message)

    def _give_up(self, call: Call) -> Failure | None:
        """Stops work on a request. Only after this does every transport say how far it got."""
        if backoff := self._backing_off.pop(call, None):
            backoff.cancel()
            return None
        unsent = self._transport.abort(call)
        if not (unsent or call.sent or call.waited):  # it was on the network all the while
            call.waited = self._now() - call.started
        return unsent

    def _end(self, call: Call, failure: Failure) -> None:
        call.fail(failure, self._now())
        self.done(call)

    def _will_retry(self, call: Call, details: CallDetails) -> bool:
        if details.first_lag is not None:
            # Earlier attempts and backoff are not the generator's lag.
            call.waited = (call.sent or call.end) - call.due - details.first_lag
        failure = details.failure
        if details.retries >= self._retries or not (failure and failure.is_retryable):
            return False
        ceiling_ns = min(_FIRST_BACKOFF_NS << details.retries, _LONGEST_BACKOFF_NS)
        again_at = self._now() + int(ceiling_ns * self._jitter.random())
        if again_at >= call.started + self._timeout_ns:
            return False
        if details.first_lag is None:
            details.first_lag = (call.sent or call.started + call.waited) - call.waited - call.due
        self._backing_off[call] = backoff = self._clock.alarm(partial(self._retry, call, details))
        backoff.set(again_at)
        return True

    def _retry(self, call: Call, last: CallDetails) -> None:
        del self._backing_off[call]
        call.details = None
        details = call.extend()
        details.retries = last.retries + 1
        details.first_lag = last.first_lag
        details.body, details.body_ns = last.body, last.body_ns
        details.invocation, details.asked = last.invocation, last.asked
        details.earlier_sends = last.earlier_sends + bool(call.sent)
        details.earlier_received = last.earlier_received + call.received
        call.sent = call.first_byte = call.waited = call.received = call.resized = 0
        self._send(call)
