"""The common part of transports whose attempt is a coroutine."""

import asyncio
from abc import ABC, abstractmethod
from time import perf_counter_ns

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener


class TaskedTransport(ABC):
    listener: Listener

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def attempt(self, call: Call) -> Failure | None:
        """Fills in `call`, which is a stand-in: an attempt may outlive its abort."""

    def send(self, call: Call) -> None:
        stand_in = Call(call.user)
        stand_in.index, stand_in.pick, stand_in.details = call.index, call.pick, call.details
        task = asyncio.create_task(self._run(call, stand_in))
        task.add_done_callback(self._tasks.discard)
        self._tasks.add(task)
        call.holder = stand_in
        stand_in.holder = task

    def abort(self, call: Call) -> None:
        stand_in, call.holder = call.holder, None
        if isinstance(stand_in, Call) and isinstance(stand_in.holder, asyncio.Task):
            stand_in.holder.cancel()
            _copy_progress(stand_in, call)

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def _run(self, call: Call, stand_in: Call) -> None:
        try:
            failure = await self.attempt(stand_in)
            if call.holder is stand_in:
                _copy_progress(stand_in, call)
                call.end, call.details = stand_in.end or perf_counter_ns(), stand_in.details
                if failure:
                    call.extend().failure = failure
                self.listener.done(call)
        except Exception as error:
            self.listener.crash(error)


def _copy_progress(stand_in: Call, call: Call) -> None:
    call.sent, call.first_byte, call.waited = stand_in.sent, stand_in.first_byte, stand_in.waited
    call.received, call.variant = stand_in.received, stand_in.variant
