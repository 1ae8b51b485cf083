"""Opens a worker's connections shortly before a rise in the load needs them."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import suppress
from time import perf_counter_ns

from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import MILLISECOND, NEVER, SECOND
from asyncbench.engine.timetable import Timetable
from asyncbench.schedule.rates import durations_ns, rate_curves
from asyncbench.schedule.users import user_steps, users_before
from asyncbench.transports.http.pool import Pool

_TICK_NS = 250 * MILLISECOND
_HORIZON_NS = 15 * SECOND  # less than the time for which the pool keeps a reserved connection
_LONGEST_WAIT_S = 15
_MARGIN_NS = SECOND  # connections are to be open this long before they are needed
# These two are by whether connections need TLS.
_DIAL_GAP_NS = {True: 4 * MILLISECOND, False: MILLISECOND // 2}  # or twice what a dial has taken
_ASSUMED_LATENCY_NS = {True: 50 * MILLISECOND, False: 5 * MILLISECOND}
_MOST_ON_ASSUMPTION = 256
_ENOUGH_TO_TIME = 16  # dials
_HEADROOM = 2  # for requests that come in bunches


class Forecast:
    """How many connections one worker will soon need. It never reads a clock."""

    def __init__(self, plan: Plan, share: Share, *, is_tls: bool) -> None:
        self.latency_ns = 0  # of recent requests, once there are any
        self.horizon_ns = _HORIZON_NS
        self.dial_gap_ns = _DIAL_GAP_NS[is_tls]
        self._plan, self._share, self._is_tls = plan, share, is_tls
        self._phases = phases = plan.metadata.phases
        self._durations_ns = [each or NEVER for each in durations_ns(phases)]
        self._curves = rate_curves(phases)
        self._users = {
            index: user_steps(phase, before, share)
            for index, (phase, before) in enumerate(zip(phases, users_before(phases), strict=True))
            if not phase.is_open
        }

    def add(self, index: int, timetable: Timetable) -> None:
        """Takes in a phase that was set during the run, and what it has cut short."""
        self._durations_ns = [each or 0 for each in timetable.durations_ns]
        if (phase := self._phases[index]).is_open:
            self._curves[index] = rate_curves([phase])[0]
        else:
            self._users[index] = user_steps(phase, phase.users_before, self._share)

    def at_start_of(self, phase: int) -> int:
        """The connections to have as a phase begins with no request in flight."""
        return max(self._needs(phase, 0, 0, 0, 0), default=0)

    def during(self, phase: int, offset_ns: int, in_use: int) -> int:
        """The connections to have at this point, or 0 if no rise is near."""
        present = self._users_at(phase, offset_ns), self._due_at(phase, offset_ns)
        return max(self._needs(phase, offset_ns, in_use, *present), default=0)

    def _needs(
        self, phase: int, offset_ns: int, in_use: int, users_now: int, due_now: float
    ) -> Iterator[int]:
        """For each rise ahead, the connections that it needs, less those that can yet wait."""
        margin_ns = min(_MARGIN_NS, self.horizon_ns // 2)
        for ahead_ns, later, later_offset_ns in self._points_ahead(phase, offset_ns):
            if self._phases[later].is_open:
                rise = self._due_at(later, later_offset_ns) - due_now
                most = self._share.of(self._plan.max_in_flight)
                if not self.latency_ns:
                    most = min(most, _MOST_ON_ASSUMPTION)
            else:
                most = self._users_at(later, later_offset_ns)
                sending = self._sending_at(later, later_offset_ns)
                rise = min(most - users_now, max(sending, _MOST_ON_ASSUMPTION))
            need = min(most, in_use + math.ceil(_HEADROOM * rise))
            if rise > 0 and need:
                yield max(0, need - max(0, ahead_ns - margin_ns) // self.dial_gap_ns)

    def _points_ahead(self, phase: int, offset_ns: int) -> Iterator[tuple[int, int, int]]:
        """Points up to the horizon, as the time until each, its phase, and its offset in that."""
        start_ns = -offset_ns
        for later in range(phase, len(self._durations_ns)):
            end_ns = start_ns + self._durations_ns[later]
            for ahead_ns in range(max(0, start_ns), min(end_ns, self.horizon_ns + 1), _TICK_NS):
                yield ahead_ns, later, ahead_ns - start_ns
            if end_ns > self.horizon_ns:
                return
            start_ns = end_ns

    def _users_at(self, phase: int, offset_ns: int) -> int:
        return self._users[phase].at(offset_ns) if phase in self._users else 0

    def _sending_at(self, phase: int, offset_ns: int) -> float:
        """A closed loop's requests in flight: its new users, and others who are not thinking."""
        latency_ns = self._likely_latency_ns()
        earlier_ns = offset_ns - max(latency_ns, _TICK_NS)  # so that no step is missed
        settled = self._users_at(phase, earlier_ns) if earlier_ns >= 0 else 0
        think_ns = sum(self._plan.think_ns) / 2
        return self._users_at(phase, offset_ns) - settled * think_ns / (think_ns + latency_ns)

    def _likely_latency_ns(self) -> int:
        return self.latency_ns or _ASSUMED_LATENCY_NS[self._is_tls]

    def _due_at(self, phase: int, offset_ns: int) -> float:
        """An open loop's requests in flight: those that come due within one latency."""
        latency_ns = self._likely_latency_ns()
        if curve := self._curves.get(phase):
            step_ns = min(_TICK_NS, curve.duration_ns - offset_ns)
            per_ns = (curve.area_at(offset_ns + step_ns) - curve.area_at(offset_ns)) / step_ns
            return min(round(per_ns * latency_ns, 3), curve.count) / self._share.count
        if trace := self._plan.traces.get(phase):
            window = offset_ns, offset_ns + max(latency_ns, _TICK_NS)  # so that no burst is missed
            first, last = trace.offsets_ns.searchsorted(window).tolist()
            return float(last - first) / self._share.count
        return 0


class Lookahead:
    """Keeps a pool as large as the forecast asks, within the `room` that there is for sockets."""

    def __init__(self, plan: Plan, share: Share, pool: Pool, room: int) -> None:
        self._forecast = Forecast(plan, share, is_tls=pool.is_tls)
        self._pool, self._room = pool, room

    async def prepare_for(self, phase: int) -> None:
        """Opens what a phase needs at its start, and what there will be no time to open later."""
        wanted = self._forecast.at_start_of(phase)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_S):
                await self._reserve(wanted)
                if (revised := self._forecast.at_start_of(phase)) > wanted:  # dials proved slow
                    await self._reserve(revised)
                await self._pool.dials_ended()

    async def follow(self, timetable: Timetable) -> None:
        """Runs until it is cancelled."""
        forecast, pool = self._forecast, self._pool
        while True:
            await asyncio.sleep(_TICK_NS / SECOND)
            if latest_ns := pool.last_use_ns:
                forecast.latency_ns = (3 * (forecast.latency_ns or latest_ns) + latest_ns) // 4
            if pool.unused_life_ns:  # or the server would close them again before their use
                forecast.horizon_ns = max(_TICK_NS, min(pool.unused_life_ns // 2, _HORIZON_NS))
            await self.catch_up(timetable)

    def add(self, index: int, timetable: Timetable, room: int) -> None:
        """Takes in a phase that was set during the run, and the `room` that there is now."""
        self._forecast.add(index, timetable)
        self._room = max(self._room, room)

    async def catch_up(self, timetable: Timetable) -> None:
        """Opens what the forecast asks for now."""
        now = perf_counter_ns()
        if timetable.starts and timetable.origin <= now < timetable.ends[-1]:
            phase = timetable.phase_at(now)
            offset_ns = now - timetable.starts[phase]
            await self._reserve(self._forecast.during(phase, offset_ns, self._pool.in_use))

    async def _reserve(self, connections: int) -> None:
        pool, began, before = self._pool, perf_counter_ns(), self._pool.size
        await pool.reserve(min(connections, self._room))
        if (opened := pool.size - before) >= _ENOUGH_TO_TIME:
            each_ns = (perf_counter_ns() - began) // opened
            self._forecast.dial_gap_ns = max(_DIAL_GAP_NS[pool.is_tls], 2 * each_ns)
