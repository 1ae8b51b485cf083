"""The base of the transports whose attempt is a coroutine."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import perf_counter_ns

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener
from asyncbench.transports.failures import QUEUED


class TaskedTransport(ABC):
    """Runs each attempt as a task, and cancels the task to abort it."""

    listener: Listener
    unsent = QUEUED  # the failure of a request that is given up before it has left

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def attempt(self, call: Call) -> Failure | None:
        """Makes one attempt. `call` is a copy, since an attempt may outlive its abort."""

    def send(self, call: Call) -> None:
        copy = Call(call.user)
        copy.index, copy.pick, copy.phase = call.index, call.pick, call.phase
        copy.details = call.details
        task = asyncio.create_task(self._run(call, copy))
        task.add_done_callback(self._tasks.discard)
        self._tasks.add(task)
        call.holder = copy
        copy.holder = task

    def together(self, sending: Callable[[], None]) -> None:
        sending()

    def abort(self, call: Call) -> Failure | None:
        copy, call.holder = call.holder, None
        if isinstance(copy, Call) and isinstance(copy.holder, asyncio.Task):
            copy.holder.cancel()
            _copy_progress(copy, call)
        return None if call.sent or call.waited else self.unsent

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
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            self.listener.crash(error)


def _copy_progress(copy: Call, call: Call) -> None:
    if copy.connecting_since:
        copy.end_connecting(perf_counter_ns())
    call.sent, call.first_byte, call.waited = copy.sent, copy.first_byte, copy.waited
    call.received, call.resized, call.variant = copy.received, copy.resized, copy.variant
