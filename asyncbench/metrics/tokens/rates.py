"""Credits the tokens of streams to the phases in which they arrived."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from asyncbench.core.call import Call, CallDetails
from asyncbench.core.request import Outcome

_NO_PHASE = -1  # the drain, and the gap after a phase that ends by a count


class PhaseTimes(Protocol):
    """When each phase starts and ends on the worker's clock, as far as is known."""

    starts: list[int]
    ends: list[int]


@dataclass(slots=True)
class Rows:
    """The row of one request in each table."""

    request: int
    model: int
    variant: int
    scope: int
    tags: tuple[int, ...]


class TokenCredit(NamedTuple):
    """The tokens of one ended stream that arrived in one phase."""

    phase: int
    tokens: int
    input_tokens: int  # a prompt counts where its first token came
    rows: Rows


class TokenArrivals:
    """Follows one worker's streams.

    A stream's true count, and whether it succeeds, are known only at its end. So its credits are
    made then, and `stop_if` has a running count of what has surely arrived.
    """

    def __init__(self, phase_times: PhaseTimes) -> None:
        self._phase_times = phase_times
        self._by_stream: dict[Call, Counter[int]] = {}  # of those in flight, by phase
        self._running: Counter[int] = Counter()
        self._credits: list[TokenCredit] = []

    def follow(self, in_flight: Iterable[Call]) -> None:
        for call in in_flight:
            if call.details is not None and call.details.arrivals:
                arrived = self._by_stream.setdefault(call, Counter())
                self._collect(call.details.arrivals, arrived)

    def end(self, call: Call, details: CallDetails, rows: Rows) -> None:
        """Shares a stream's count among the phases, in proportion to what arrived in each."""
        arrived = self._by_stream.pop(call, None) or Counter()
        if details.arrivals:
            self._collect(details.arrivals, arrived)
        has_failed = details.failure and details.failure.outcome is not Outcome.CANCELLED
        if has_failed or not details.first_token:
            return
        whole, seen, credited = arrived.total(), 0, 0
        prompt_phase = self._phase_of(details.first_token)
        for phase, count in arrived.items():
            seen += count
            share = details.tokens * seen // whole - credited
            credited += share
            if phase != _NO_PHASE:
                self._credits.append(TokenCredit(phase, share, 0, rows))
                self._running[phase] += max(0, share - count)
        if details.input_tokens and prompt_phase != _NO_PHASE:
            self._credits.append(TokenCredit(prompt_phase, 0, details.input_tokens, rows))

    def take(self) -> tuple[list[TokenCredit], Counter[int]]:
        """The credits since the last take, and what the running count has gained in each phase."""
        taken = self._credits, self._running
        self._credits, self._running = [], Counter()
        return taken

    def _phase_of(self, instant: int) -> int:
        phase = max(0, bisect_right(self._phase_times.starts, instant) - 1)
        return phase if instant < self._phase_times.ends[phase] else _NO_PHASE

    def _collect(self, instants: list[int], arrived: Counter[int]) -> None:
        """Empties the list into counts by phase, so that a long stream takes no more memory."""
        starts, ends = self._phase_times.starts, self._phase_times.ends
        outside = len(instants)
        first = max(0, bisect_right(starts, instants[0]) - 1)
        for phase in range(first, bisect_right(starts, instants[-1])):
            count = bisect_left(instants, ends[phase]) - bisect_left(instants, starts[phase])
            arrived[phase] += count
            self._running[phase] += count
            outside -= count
        arrived[_NO_PHASE] += outside
        instants.clear()
