"""A pool of threads for calls that may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class NoThreadError(Exception):
    """The operating system refused another thread."""


class DaemonThreads(Generic[T]):
    """Runs each job at once, on an idle thread or a new one.

    ThreadPoolExecutor will not do: the interpreter waits for its threads before it exits.
    """

    def __init__(self, name: str) -> None:
        self._name = f"asyncbench-{name}"
        self._jobs: SimpleQueue[tuple[Callable[[], T], Future[T]] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Queues a job, which must not raise. Raises NoThreadError."""
        if not self._idle.acquire(blocking=False):
            try:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
            except RuntimeError as error:
                raise NoThreadError from error
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def close(self) -> None:
        """Ends the idle threads, and each of the others when its job returns. It does not wait."""
        self._jobs.put(None)

    def _work(self) -> None:
        while queued := self._jobs.get():
            job, future = queued
            if future.set_running_or_notify_cancel():
                result = job()
                self._idle.release()  # first, so that the job which follows reuses this thread
                future.set_result(result)
            else:
                self._idle.release()
        self._jobs.put(None)  # for the next thread
