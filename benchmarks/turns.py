"""Clients that take turns on the client's core, each stopped while another runs.

A turn is one second of the time of day. That is short enough for the machine's slow spells to
fall on all, and it is how long a signature lasts, so a turn has as much to sign as any second.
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

_TURN_S = 0.97  # the rest of the second is for the server to answer what is in flight
_SETTLE_S = 0.01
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
        server = [self.server.process]
        client_before, server_before = cpu_s(self._family), cpu_s(server)
        time.sleep(-time.time() % 1)
        began = time.perf_counter()
        self._signal(signal.SIGCONT)
        time.sleep(_TURN_S)
        seconds = time.perf_counter() - began
        requests = self._pause()
        client_s, server_s = cpu_s(self._family) - client_before, cpu_s(server) - server_before
        self.turns.append(Turn(requests / seconds, client_s / requests * 1e6, server_s / seconds))

    def interrupt(self) -> None:
        self._signal(signal.SIGCONT)
        self.process.send_signal(signal.SIGINT)

    def _pause(self) -> int:
        self._signal(signal.SIGSTOP)
        time.sleep(_SETTLE_S)
        requests = self.server.new_requests()
        self.served += requests
        return requests

    def _signal(self, number: int) -> None:
        for each in self._family:
            each.send_signal(number)


def take_turns(clients: Mapping[str, Client], rounds: int) -> None:
    for _ in range(rounds):
        for client in clients.values():
            client.take_turn()
