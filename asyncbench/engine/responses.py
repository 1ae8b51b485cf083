"""Shows each response to `on_response` before it is counted."""

import asyncio
from collections.abc import Callable

from asyncbench.core.call import Call, CallDetails, Notice, failure_of
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.engine.clock import Clock, CollectorTimer
from asyncbench.engine.recording.recorder import Recorder
from asyncbench.engine.stalls import StallLog
from asyncbench.hooks.functions import OnResponse
from asyncbench.hooks.response import Response, mark_counted
from asyncbench.metrics.uncertainty import SLOW_HOOK_US

# The generator ended these, so the target has given nothing to look at.
_NOT_SHOWN = (Outcome.DROPPED, Outcome.CANCELLED)


class Responses:
    """Makes the Response of each ended call, and counts the call once hooks are done with it."""

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        recorder: Recorder,
        stalls: StallLog,
        on_response: OnResponse | None,
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self._plan, self._share, self._recorder = plan, share, recorder
        self._on_response, self._on_crash = on_response, on_crash
        self._now, self._stalls = clock.now, stalls
        self.collector = CollectorTimer(clock)

    def show_and_count(self, call: Call) -> None:
        self.count(call, self.show(call))

    def show(self, call: Call) -> Response:
        response = Response(self._plan, self._share, call)
        if self._on_response is None or (not response.ok and response.outcome in _NOT_SHOWN):
            return response
        began = self.collector.net_now()
        try:
            self._on_response(response)
        except (Exception, asyncio.CancelledError) as error:
            blame(call.extend(), error)
        except BaseException as error:  # such as pytest.fail(), which is meant for the caller
            self._on_crash(error)
        self.time_hook("on_response", call.phase, began)
        return response

    def time_hook(self, hook: str, phase: int, began: int) -> None:
        """Notes that a hook has held the loop since `began`, which is by `collector.net_now`."""
        now = self._now()
        held_ns = now - self.collector.total_ns - began
        self._recorder.hook_figures.add_time(hook, phase, held_ns)
        if held_ns > SLOW_HOOK_US * 1000:
            self._stalls.hook_ran(now - held_ns, now)

    def count(self, call: Call, response: Response) -> None:
        mark_counted(response)
        self._recorder.record(call)


def blame(details: CallDetails, error: BaseException) -> None:
    """Puts a hook's exception down to the response that it was handling.

    One that had failed keeps its own cause, or every throttle would pass for a bug in the hook.
    """
    if details.failure is None:
        details.failure = failure_of(error)
        return
    message = (
        "A hook raised while it handled a request that had failed, which keeps its own outcome. "
        "Have the hook look at `response.ok` first."
    )
    details.notices += (Notice("hook_raised", message, example=f"{type(error).__name__}: {error}"),)
