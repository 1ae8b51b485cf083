"""When the simulated language model gives each token."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import perf_counter

from asyncbench.core.aio import sleep_until
from asyncbench.simulator.capacity.scaler import Scaler
from asyncbench.simulator.language.cache import PrefixCache
from asyncbench.simulator.language.prompt import Prompt
from asyncbench.simulator.settings import Settings


@dataclass(frozen=True)
class Completion:
    """A request's turn on the model. One that fails does so after its `tokens`."""

    input_tokens: int
    cached_tokens: int
    tokens: int
    finish_reason: str
    fails: bool
    first_at: float


class LanguageModel:
    """Serves `workers` requests at once, in order of arrival, with room for `queue` to wait."""

    def __init__(self, settings: Settings, scaler: Scaler) -> None:
        self._settings = settings
        self._scaler = scaler
        self._random = random.Random(settings.seed)
        self._cache = PrefixCache(settings.prefix_cache)
        self._slots = asyncio.Semaphore(settings.workers)
        self._slot_count = settings.workers
        self._will_grow = False
        self._present = self.running = 0

    @property
    def waiting(self) -> int:
        return self._present - self.running

    def admit(self) -> bool:
        """Whether there is room for a request that arrives now."""
        scaler, room = self._scaler, self._slot_count + self._settings.queue
        must_wait = self._present >= self._slot_count
        if must_wait and self._present + 1 >= room:
            scaler.queue_filled(perf_counter())
        if scaler.filled_at is not None and not self._will_grow:
            self._will_grow = True
            asyncio.get_running_loop().call_later(scaler.scales_at - perf_counter(), self._grow)
        return self._present < room

    def excess(self, prompt: Prompt) -> str | None:
        """Why the request does not fit the context, if it does not."""
        context, asked = self._settings.context, len(prompt.tokens) + (prompt.max_tokens or 0)
        if context is None or asked <= context:
            return None
        return f"The context holds {context} tokens, and this request needs {asked}."

    @asynccontextmanager
    async def serving(self, prompt: Prompt, model: str | None) -> AsyncIterator[Completion]:
        """Waits for a turn, and holds it for as long as the block runs."""
        self._present += 1
        try:
            async with self._slots:
                self.running += 1
                try:
                    yield self._begin(prompt, model)
                finally:
                    self.running -= 1
        finally:
            self._present -= 1

    async def tokens(self, completion: Completion) -> AsyncIterator[int]:
        """Each token's index, when it is due. The more requests are running, the later that is."""
        settings, due = self._settings, completion.first_at
        await sleep_until(due)
        for index in range(completion.tokens):
            await sleep_until(due)
            yield index
            due += settings.token_time * (1 + settings.slowdown * (self.running - 1))

    def _grow(self) -> None:
        for _ in range(self._scaler.desired - self._slot_count):
            self._slots.release()
        self._slot_count = self._scaler.desired

    def _begin(self, prompt: Prompt, model: str | None) -> Completion:
        settings, length = self._settings, len(prompt.tokens)
        cached = self._cache.use(prompt.tokens, model)
        reading = (length - cached) * settings.prompt_token_time
        first_at = perf_counter() + self._random.uniform(*settings.latency) + reading
        limit = prompt.max_tokens or settings.tokens
        tokens = limit if prompt.ignores_eos else min(limit, settings.tokens)
        reason = "length" if tokens == prompt.max_tokens else "stop"
        if fails := self._random.random() < settings.error_rate:
            tokens //= 2
        return Completion(length, cached, tokens, reason, fails, first_at)
