"""Clients that take turns on the client's core, each stopped while another runs.

A turn is short, so that the machine's slow spells fall on all. Its measured part is one whole
second, which holds one round of what asyncbench does each second: new signatures, and statistics.
"""

import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.nginx import Nginx
from benchmarks.rig import check

_CATCH_UP_S = 0.3  # after a stop, with cold caches and overdue timers
_MEASURED_S = 1
_SETTLE_S = 0.01  # for the server to answer what is in flight
_WARM_UP_S = 1.5
_LONGEST_START_S = 20


class Turn(NamedTuple):
    per_second: float  # by the server's count
    cpu_us: float  # for each request, in all the client's processes
    server_busy: float


def cpu_s(processes: list[psutil.Process]) -> float:
    """From the scheduler, since psutil's times step by 10 ms."""
    threads = (file for each in processes for file in Path(f"/proc/{each.pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_bytes().split()[0]) for thread in threads) / 1e9


@dataclass
class Client:
    """A command that has just been started, and makes load until it is interrupted."""

    process: psutil.Process
    server: Nginx
    served: int = 0
    turns: list[Turn] = field(default_factory=list)

    def warm_up(self) -> None:
        give_up_at = time.monotonic() + _LONGEST_START_S
        while self.served < 10:
            check(time.monotonic() < give_up_at, "the client made no load")
            time.sleep(0.1)
            self.served += self.server.new_requests()
        time.sleep(_WARM_UP_S)
        self._family = [self.process, *self.process.children(recursive=True)]
        self._pause()

    def take_turn(self) -> None:
        self._signal(signal.SIGCONT)
        time.sleep(_CATCH_UP_S)
        before = self._totals()
        time.sleep(_MEASURED_S)
        after = self._totals()
        self._pause()
        requests, seconds, client_s, server_s = (b - a for a, b in zip(before, after, strict=True))
        self.turns.append(Turn(requests / seconds, client_s / requests * 1e6, server_s / seconds))

    def interrupt(self) -> None:
        self._signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGINT)

    def _totals(self) -> tuple[float, ...]:
        self.served += self.server.new_requests()
        return self.served, time.perf_counter(), cpu_s(self._family), cpu_s([self.server.process])

    def _pause(self) -> None:
        self._signal(signal.SIGSTOP)
        time.sleep(_SETTLE_S)
        self.served += self.server.new_requests()

    def _signal(self, number: int) -> None:
        for each in self._family:
            each.send_signal(number)


def take_turns(clients: Mapping[str, Client], rounds: int) -> None:
    for _ in range(rounds):
        for client in clients.values():
            client.take_turn()
