"""The base of the transports whose attempt is a coroutine."""

import asyncio
from abc import ABC, abstractmethod
from time import perf_counter_ns

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener


class TaskedTransport(ABC):
    """Runs each attempt as a task, and cancels the task to abort it."""

    listener: Listener

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def attempt(self, call: Call) -> Failure | None:
        """Makes one attempt. `call` is a copy, since an attempt may outlive its abort."""

    def send(self, call: Call) -> None:
        copy = Call(call.user)
        copy.index, copy.pick, copy.details = call.index, call.pick, call.details
        task = asyncio.create_task(self._run(call, copy))
        task.add_done_callback(self._tasks.discard)
        self._tasks.add(task)
        call.holder = copy
        copy.holder = task

    def abort(self, call: Call) -> None:
        copy, call.holder = call.holder, None
        if isinstance(copy, Call) and isinstance(copy.holder, asyncio.Task):
            copy.holder.cancel()
            _copy_progress(copy, call)

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def _run(self, call: Call, copy: Call) -> None:
        try:
            failure = await self.attempt(copy)
            if call.holder is copy:
                _copy_progress(copy, call)
                call.end, call.details = copy.end or perf_counter_ns(), copy.details
                if failure:
                    call.extend().failure = failure
                self.listener.done(call)
        except Exception as error:
            self.listener.crash(error)


def _copy_progress(copy: Call, call: Call) -> None:
    call.sent, call.first_byte, call.waited = copy.sent, copy.first_byte, copy.waited
    call.received, call.variant = copy.received, copy.variant
