"""Users who each send, wait for the response, think, and send again."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush

from asyncbench.core.call import Call
from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import NEVER
from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import STARTS_PER_TURN, STOPPED, Starter
from asyncbench.engine.stalls import LATE_NS, StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.schedule.draws import Draws
from asyncbench.schedule.users import UserSteps, user_steps, users_before


class _Quota:
    """What is left of this worker's part of a phase that ends by a count."""

    def __init__(self, requests: int, per_user: list[int] | None = None) -> None:
        self.unanswered = self._unsent = requests
        self._per_user = per_user

    def claim(self, user: int) -> bool:
        if self._per_user is not None:
            if user >= len(self._per_user) or not self._per_user[user]:
                return False
            self._per_user[user] -= 1
        self._unsent -= 1
        return self._unsent >= 0


class ClosedLoop:
    """Runs the phases with users. Each is in flight, thinking (on the heap) or idle."""

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        timetable: Timetable,
        draws: Draws,
        starter: Starter,
        stalls: StallLog,
        on_phase_over: Callable[[], None],
    ) -> None:
        self.steps: dict[int, UserSteps] = {}  # by phase, for those that have begun
        self._phases = plan.metadata.phases
        self._share = share
        self._timetable = timetable
        self._draws = draws
        self._starter = starter
        self._stalls = stalls
        self._on_phase_over = on_phase_over
        self._now = clock.now
        self._alarm = clock.alarm(self._catch_up, exact=True)
        self._users_before = users_before(self._phases)
        self._usual_pick = self._pick = draws.picks()
        self._usual_think = self._think = draws.think_times() if plan.think_ns[1] else None
        self._calls: list[Call] = []
        self._thinking: list[tuple[int, int]] = []
        self._idle: set[int] = set()
        self._changes: list[tuple[int, int]] = []  # instants and users, the next one last
        self._count: _Quota | None = None
        self._phase = self._users = 0
        self._usual_latency_ns = 0  # of the last success that met no stall
        self._is_running = False
        # Until then nothing changes, so a user that does not think can go straight on.
        self._steady_until = 0
        starter.on_user_free = self._free

    def begin(self, index: int) -> None:
        phase, start = self._phases[index], self._timetable.starts[index]
        before = phase.users_before if phase.is_steered else self._users_before[index]
        steps = self.steps[index] = user_steps(phase, before, self._share)
        changes = zip((steps.offsets_ns + start).tolist(), steps.users.tolist(), strict=True)
        self._phase = index
        self._keep_changes(reversed(list(changes)))
        self._users = 0
        self._is_running = True
        self._count = None
        self._pick, self._think = self._usual_pick, self._usual_think
        if phase.kind == "each_model":
            requests = 0 if self._share.index else phase.requests or 0
            self._pick, self._think = self._draws.each_model(requests), None
            self._count = _Quota(requests)
        elif phase.requests is not None:
            self._count = _Quota(self._share.in_proportion(phase.requests, int(phase.load)))
        elif phase.requests_per_user is not None:
            per_user = [phase.requests_per_user] * self._share.of(int(phase.load))
            self._count = _Quota(sum(per_user), per_user)
        self._alarm.set(start)

    def end_sooner(self) -> None:
        """Takes in that the timetable may have cut this phase short."""
        self._keep_changes(self._changes[1:])
        self._steady_until = min(self._steady_until, self._changes[-1][0])
        self._wait()

    def stop(self) -> None:
        self._is_running = False
        self._steady_until = 0
        self._alarm.cancel()

    def settle(self, now: int) -> None:
        """At a stop, starts the requests that have only just come due, and drops older ones."""
        start = self._timetable.starts[self._phase]
        while self._is_running:
            change_at = self._changes[-1][0]
            due = max(self._thinking[0][0], start) if self._thinking else NEVER
            if due < min(change_at, now):
                self._send(heappop(self._thinking)[1], due, now, drop_if_late=True)
            elif change_at < now and len(self._changes) > 1:
                self._set_users(*self._changes.pop())
            else:
                self.stop()

    def _keep_changes(self, last_first: Iterable[tuple[int, int]]) -> None:
        end = self._timetable.ends[self._phase]
        self._changes = [(end, 0), *(change for change in last_first if change[0] < end)]

    def _free(self, call: Call) -> None:
        due = call.end
        if due < self._steady_until and call.user < self._users:
            self._starter.start(call, due, self._phase, self._pick())
            return
        if self._think is not None:
            due += self._keeping_pace(self._think(), call)
        heappush(self._thinking, (due, call.user))
        if not self._is_running:
            return
        if self._count is not None and call.phase == self._phase:
            self._count.unanswered -= 1
            if not self._count.unanswered:
                self._finish(min(call.end + 1, self._timetable.ends[self._phase]))
                return
        if self._think is None:
            self._catch_up()
        elif self._thinking[0][1] == call.user:
            self._wait()

    def _keeping_pace(self, think_ns: int, call: Call) -> int:
        """A think time that returns a user to the pace it had before a stall.

        Otherwise the users that a stall held up would come back together for the rest of the run.
        """
        latency_ns, usual_ns = call.end - call.due, self._usual_latency_ns
        is_ok = call.details is None or call.details.failure is None
        # The burst after a stall is in the way until it has been answered.
        if not (stall_ns := self._stalls.notable_stall(call.due - usual_ns, call.end)):
            if is_ok:
                self._usual_latency_ns = latency_ns
            return think_ns
        delay_ns = min(latency_ns - usual_ns, stall_ns)
        if delay_ns <= 0:
            return think_ns if is_ok else think_ns - delay_ns  # it was turned away early
        # A user who missed a turn waits for the next, but not for longer than the stall took.
        return (think_ns - delay_ns) % max(1, think_ns + min(usual_ns, stall_ns))

    def _catch_up(self) -> None:
        """Goes through changes and due users in the order of their times, however late it is."""
        now, start = self._now(), self._timetable.starts[self._phase]
        if self._count is not None and not self._count.unanswered:
            self._finish(start)
            return
        for _ in range(STARTS_PER_TURN):
            change_at = self._changes[-1][0]
            due = max(self._thinking[0][0], start) if self._thinking else NEVER
            if min(change_at, due) > now:
                break
            if due < change_at:
                self._send(heappop(self._thinking)[1], due, now)
            elif len(self._changes) > 1:
                self._set_users(*self._changes.pop())
            else:
                self._finish(change_at)
                return
        is_plain = self._think is None and self._count is None and self._changes[-1][0] > start
        self._steady_until = self._changes[-1][0] if is_plain else 0
        self._wait()

    def _wait(self) -> None:
        due = self._thinking[0][0] if self._thinking else NEVER
        wake_at = max(min(due, self._changes[-1][0]), self._timetable.starts[self._phase])
        if wake_at < NEVER:
            self._alarm.set(wake_at)

    def _send(self, user: int, due: int, now: int, *, drop_if_late: bool = False) -> None:
        if user >= self._users or (self._count is not None and not self._count.claim(user)):
            self._idle.add(user)
            return
        if now - due > LATE_NS:
            if drop_if_late:
                self._starter.drop(due, self._phase, self._pick(), STOPPED)
                return
            self._stalls.started_late(due, now, 1)
        self._starter.start(self._calls[user], due, self._phase, self._pick())

    def _set_users(self, at: int, users: int) -> None:
        for user in range(self._users, users):
            if user == len(self._calls):
                self._calls.append(Call(user))
            elif user in self._idle:
                self._idle.remove(user)
            else:
                continue
            heappush(self._thinking, (at, user))
        self._users = users

    def _finish(self, at: int) -> None:
        self.stop()
        self._timetable.ends[self._phase] = at
        self._on_phase_over()
