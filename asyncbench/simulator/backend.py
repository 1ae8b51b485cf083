"""The simulated endpoint's model cache, and the state that a reset replaces.

All of it is arithmetic on the times that it is handed. A timer that fires late therefore delays
one reply, and takes nothing from the capacity.
"""

import asyncio
import random
from collections import OrderedDict
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

from asyncbench.simulator.capacity import page
from asyncbench.simulator.capacity.scaler import Scaler
from asyncbench.simulator.capacity.workers import Booking, Workers
from asyncbench.simulator.container.proxy import ContainerProxy
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.language.model import LanguageModel
from asyncbench.simulator.settings import Settings


class LoadedModels:
    """Holds the models used most recently. A model takes its place once it has loaded."""

    def __init__(self, size: int, load_time: float, counts: Counts) -> None:
        self._size = size
        self._load_time = load_time
        self._counts = counts
        self._held: OrderedDict[str, None] = OrderedDict()
        self._loading: OrderedDict[str, float] = OrderedDict()

    def ready_at(self, model: str, now: float) -> float:
        """When the model can serve. Starts to load it, unless it is held or on its way."""
        self.finish_loads(now)
        if model in self._held:
            self._held.move_to_end(model)
            return now
        if model not in self._loading:
            self._loading[model] = now + self._load_time
            self._counts.loads += 1
        return self._loading[model]

    def finish_loads(self, now: float) -> None:
        # Every load takes as long as any other, so they end in the order in which they began.
        while self._loading and next(iter(self._loading.values())) <= now:
            model, _ = self._loading.popitem(last=False)
            self._held[model] = None
            if len(self._held) > self._size:
                self._held.popitem(last=False)
                self._counts.evictions += 1


class Invocation(NamedTuple):
    """A request's turn on a worker. A stream that fails does so after its `tokens`."""

    booking: Booking
    latency: float
    tokens: int
    fails: bool

    @property
    def start(self) -> float:
        return self.booking.start

    @property
    def first_output(self) -> float:
        return self.booking.start + self.latency


class Backend:
    """The simulated endpoint's state, all of which a reset replaces."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.counts = Counts()
        self.models = LoadedModels(settings.cache, settings.load_time, self.counts)
        self.scaler = Scaler(settings)
        self.language_model = LanguageModel(settings, self.scaler)
        self._workers = Workers(self.scaler, settings.queue)
        self._rebooked = asyncio.Event()
        self.scaler.listeners.append(self._rebooked.set)
        self._random = random.Random(settings.seed)
        self._container: ContainerProxy | None = None

    @property
    def container(self) -> ContainerProxy | None:
        """What serves the requests in place of the rest of this, if the settings name one."""
        if self.settings.container and not self._container:  # it needs the running loop
            self._container = ContainerProxy(self.settings, self.counts)
        return self._container

    async def close(self) -> None:
        container, self._container = self._container, None
        if container:
            await container.close()

    def admit(self, now: float, *, stream: bool) -> Invocation | None:
        """Books a worker for a request, or gives None if it is to be throttled."""
        settings = self.settings
        latency = self._random.uniform(*settings.latency)
        fails = self._random.random() < settings.error_rate
        tokens = 0
        if stream:
            tokens = settings.tokens // 2 if fails else settings.tokens
        booking = self._workers.book(now, latency + max(tokens - 1, 0) * settings.token_time)
        return Invocation(booking, latency, tokens, fails) if booking else None

    async def wait_until_fixed(self, job: Invocation) -> None:
        """Waits for as long as scaling could still bring the job's start forward."""
        if self.scaler.may_yet_scale and (wait := job.start - perf_counter()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._rebooked.wait()

    def metrics_text(self, now: float) -> str:
        counters = page.counters_text(self.counts)
        if self.settings.container:  # its queue is its own
            return counters
        waiting, running = self._workers.waiting_and_running(now)
        waiting += self.language_model.waiting
        running += self.language_model.running
        return counters + page.gauges_text(waiting, running, self.scaler.workers_at(now))
