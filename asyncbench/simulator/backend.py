"""The simulated endpoint's model cache, workers and queue.

All of it is arithmetic on the times that it is handed. A timer that fires late therefore delays
one reply, and takes nothing from the capacity.
"""

import heapq
import random
from collections import OrderedDict, deque
from typing import NamedTuple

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


class Workers:
    """Serves `count` requests at once, in order of arrival, with room for `queue` to wait."""

    def __init__(self, count: int, queue: int) -> None:
        self._count = count
        self._queue = queue
        self._busy_until: list[float] = []
        self._queued_until: deque[float] = deque()

    def book(self, now: float, duration: float) -> float | None:
        """When work that arrives now will start, or None if the queue is full."""
        busy_until, queued_until = self._busy_until, self._queued_until
        while busy_until and busy_until[0] <= now:
            heapq.heappop(busy_until)
        if len(busy_until) < self._count:
            heapq.heappush(busy_until, now + duration)
            return now
        while queued_until and queued_until[0] <= now:
            queued_until.popleft()
        if len(queued_until) >= self._queue:
            return None
        start = busy_until[0]
        heapq.heapreplace(busy_until, start + duration)
        queued_until.append(start)
        return start


class Invocation(NamedTuple):
    """A request's turn on a worker. A stream that fails does so after its `tokens`."""

    start: float
    first_output: float
    tokens: int
    fails: bool


class Backend:
    """The simulated endpoint's state, all of which a reset replaces."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.counts = Counts()
        self.models = LoadedModels(settings.cache, settings.load_time, self.counts)
        self.language_model = LanguageModel(settings)
        self._workers = Workers(settings.workers, settings.queue)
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
        start = self._workers.book(now, latency + max(tokens - 1, 0) * settings.token_time)
        return None if start is None else Invocation(start, start + latency, tokens, fails)
