"""The first phase of a run with `chat`: one worker's calls to learn how the server counts."""

import re
from collections.abc import Callable, Generator

from asyncbench.chat.calibration import CalibrationCall, PromptWasCut, calibrate
from asyncbench.core.bodies.chat import PlannedChat, PromptScale
from asyncbench.core.call import Call, Failure, Notice
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND
from asyncbench.engine.chat.sender import ChatSender
from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import Dispatcher
from asyncbench.engine.recording.recorder import FailureMonitor, Recorder
from asyncbench.engine.timetable import Timetable
from asyncbench.wire.failures import refusal_for

_ATTEMPTS = 3
_PAUSE_NS = 200 * MILLISECOND
_PASSING_STATUSES = (408, 409, 429, 502, 503, 504)
_ABOUT_LENGTH = re.compile(
    r"context[ _-](?:len|size|window|limit)|too (?:long|large)"
    r"|max\w*[ _-](?:\w+[ _-])*(?:len|tokens)",
    re.I,
)
_NOT_LEARNT = Notice(
    "not_calibrated",
    "A call to learn how the server counts tokens failed, so the prompts' lengths may be off, and "
    "the longest may not fit. Look at the warm-up's errors.",
)


class CalibrationLoop:
    """Makes the calls one at a time. Hooks and `expect` do not see them."""

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        timetable: Timetable,
        dispatcher: Dispatcher,
        recorder: Recorder,
        monitor: FailureMonitor,
        sender: ChatSender,
        on_refusal: Callable[[str], None],
        on_phase_over: Callable[[], None],
    ) -> None:
        self._plan, self._timetable, self._dispatcher = plan, timetable, dispatcher
        self._recorder, self._redact = recorder, monitor.redact
        self._on_refusal, self._on_phase_over = on_refusal, on_phase_over
        self._now, self._alarm = clock.now, clock.alarm(self._send_next)
        self._writers = {} if share.index else sender.writers
        self._steps = self._all_steps()
        self._step: tuple[int, CalibrationCall] | None = None
        self._phase = self._attempts = 0
        self._is_running = False

    @property
    def scales(self) -> dict[int, PromptScale]:
        """What this worker has learnt, by request."""
        return {request: writer.scale for request, writer in self._writers.items()}

    def begin(self, phase: int) -> None:
        self._phase, self._is_running = phase, True
        self._usual_end, self._dispatcher.on_end = self._dispatcher.on_end, self._ended
        self._step = next(self._steps, None)
        self._alarm.set(self._timetable.starts[phase])

    def end_sooner(self) -> None:
        self.stop()
        self._on_phase_over()

    def stop(self) -> None:
        self._is_running = False
        self._alarm.cancel()

    def settle(self, now: int) -> None:
        self.stop()

    def _all_steps(self) -> Generator[tuple[int, CalibrationCall], int, None]:
        for request, writer in self._writers.items():
            steps = calibrate(writer)
            try:
                step = next(steps)
                while True:
                    step = steps.send((yield request, step))
            except StopIteration:
                continue

    def _send_next(self) -> None:
        now = max(self._now(), self._timetable.starts[self._phase])
        if self._step is None:
            self.stop()
            self._dispatcher.on_end = self._usual_end
            self._timetable.ends[self._phase] = now + 1
            self._on_phase_over()
            return
        request, step = self._step
        call = Call()
        call.due, call.phase, call.pick = now, self._phase, self._pick_of(request)
        call.extend().body = step.body
        self._attempts += 1
        self._dispatcher.start_prepared(call)

    def _pick_of(self, request: int) -> int:
        """Not drawn, so that the run's own draws are the same on every worker."""
        plan = self._plan
        model = plan.pick_stride - 1
        if drawn := plan.mix_of(self._phase).numbers:
            model = drawn[0]
        elif plan.traced_models is not None and plan.traced_models.max() >= 0:
            model = int(plan.traced_models.max())
        return plan.first_bodies[request] * plan.pick_stride + model

    def _ended(self, call: Call) -> None:
        details = call.extend()
        if details.failure and (details.failure.code or "").startswith("expect"):
            details.failure = None
        details.notices, failure = (), details.failure
        self._recorder.record(call)
        if not (self._is_running and self._step):
            return
        request, step = self._step
        if failure and _is_refusal(failure):
            self._refuse(request, step, failure)
        elif failure and failure.outcome is not Outcome.TIMEOUT and self._attempts < _ATTEMPTS:
            self._alarm.set(call.end + _PAUSE_NS)
        else:
            if failure:
                self._recorder.record_notice(_NOT_LEARNT, call.end)
            self._advance(request, 0 if failure else details.input_tokens)

    def _advance(self, request: int, input_tokens: int) -> None:
        self._attempts = 0
        try:
            self._step = self._steps.send(input_tokens)
        except StopIteration:
            self._step = None
        except PromptWasCut as error:
            self._on_refusal(self._too_long(request, "cut short a long prompt", str(error)))
            return
        self._alarm.set(self._now())

    def _refuse(self, request: int, step: CalibrationCall, failure: Failure) -> None:
        reply = self._redact(
            f"{failure.status} {failure.code or ''}".strip() + f": {failure.message}"
        )
        if not (step.is_first or failure.refusal):
            self._on_refusal(self._too_long(request, "refused a long prompt", reply))
            return
        advice = refusal_for(failure, self._plan.metadata) or (
            "Check chat.model, chat.api and the path. If it does not know ignore_eos, set "
            "extra = { ignore_eos = false }."
        )
        self._on_refusal(
            f"The target refused a short prompt ({reply}), so no load was sent. {advice}"
        )

    def _too_long(self, request: int, action: str, evidence: str) -> str:
        kind = self._plan.requests[request]
        assert kind.chat
        which = f" of {kind.name!r}" if len(self._plan.requests) > 1 else ""
        return (
            f"The target {action}{which} ({evidence}), so no load was sent. "
            f"{_shorter(kind.chat)}, or raise the server's limit."
        )


def _is_refusal(failure: Failure) -> bool:
    """Whether the request itself is at fault, so that trying again cannot help."""
    if failure.outcome not in (Outcome.HTTP_ERROR, Outcome.MODEL_ERROR):
        return bool(failure.refusal)
    status = failure.status if failure.original_status is None else failure.original_status
    is_callers = 400 <= (status or 0) < 500 or _ABOUT_LENGTH.search(failure.message)
    return bool(failure.refusal or (is_callers and status not in _PASSING_STATUSES))


def _shorter(chat: PlannedChat) -> str:
    if chat.longest_row_place:
        return f"Take rows such as {chat.longest_row_place} out of the trace"
    if chat.sends_dataset:
        return (
            "Take the longest conversations out of chat.dataset, set chat.input_tokens to cut them"
        )
    return f"Lower chat.input_tokens{', turns' if chat.has_turns else ''} or output_tokens"
