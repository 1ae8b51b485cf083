"""Calls the outputs of one public call, and keeps slow or broken ones away from the load."""

import asyncio
import contextvars
import threading
from collections.abc import Iterable
from contextlib import suppress
from inspect import iscoroutinefunction
from queue import SimpleQueue
from typing import Any

from asyncbench.core import limits
from asyncbench.core.errors import Note, argument
from asyncbench.outputs.base import Caller, Interval, LoopOutput, Output
from asyncbench.results.result import Result, extended
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import refusal

_GRACE_S = 2


class ServedOutput(Output):
    """A built-in output that works on its own thread, and has a server on the run's loop."""

    _on_loop: LoopOutput


def checked_outputs(outputs: Iterable[Output]) -> list[Output]:
    """The outputs as a list. Raises SpecError."""
    fix = "give a list of instances of an Output subclass, as in outputs=[MyOutput()]"
    if not isinstance(outputs, Iterable):
        raise refusal(argument("outputs"), "is not a list", fix)
    for output in (listed := list(outputs)):
        if not isinstance(output, Output):
            raise refusal(argument("outputs"), f"holds a {type(output).__name__}", fix)
        if any(map(iscoroutinefunction, (output.start, output.interval, output.stop))):
            message = f"holds {type(output).__name__}, whose methods would never be awaited"
            raise refusal(argument("outputs"), message, "define them with def, not async def")
    return listed


class OutputGroup:
    """All the outputs of a call. Its methods are called on the run's loop."""

    def __init__(self, outputs: Iterable[Output]) -> None:
        listed = checked_outputs(outputs)
        self.on_loop = [each for each in listed if isinstance(each, LoopOutput)]
        self.on_loop += [each._on_loop for each in listed if isinstance(each, ServedOutput)]
        self.caller = next((each for each in listed if isinstance(each, Caller)), Caller())
        self._threads = [_OutputThread(each) for each in listed if not isinstance(each, LoopOutput)]
        self._has_started = False

    @property
    def needs_subprocess(self) -> bool:
        """Whether they might keep the interpreter from a worker in this process."""
        return bool(self._threads) or self.caller.needs_subprocess

    def start(self, spec: Spec) -> None:
        self._has_started = True
        self._call("start", spec)

    def interval(self, interval: Interval) -> None:
        self._call("interval", interval)

    async def stop(self, spec: Spec, result: Result) -> Result:
        """Waits for every output to end the run. Returns the result with their failures."""
        if not self._has_started:  # it was stopped before its load began
            self.start(spec)
        self._has_started = False
        result = extended(result, warnings=await self._catch_up())
        self._call("stop", result)
        return extended(result, warnings=await self._catch_up())

    def close(self) -> None:
        for thread in self._threads:
            thread.end()

    def _call(self, method: str, value: object) -> None:
        for output in self.on_loop:
            getattr(output, method)(value)
        for thread in self._threads:
            thread.call(method, value)

    async def _catch_up(self) -> list[Note]:
        """Waits for the calls so far, but not for long once the user asks to stop meanwhile."""
        waits = {thread: thread.idle() for thread in self._threads}

        def give_up() -> None:
            for thread, wait in waits.items():
                if not wait.is_set():
                    thread.drop("it was still busy when the run was asked to stop")
                    wait.set()

        loop = asyncio.get_running_loop()
        with self.caller.stop_token.calling(lambda: loop.call_later(_GRACE_S, give_up)):
            for wait in waits.values():
                await wait.wait()
        self._threads = [thread for thread in waits if not thread.failure]
        for thread in waits:
            if thread.failure:
                thread.end()
        return [thread.failure for thread in waits if thread.failure]


class _OutputThread:
    """Calls one output in order. It is a daemon, so that a hung output lets the program end."""

    def __init__(self, output: Output) -> None:
        self.failure: Note | None = None
        self._output = output
        self._calls: SimpleQueue[tuple[str, Any] | None] = SimpleQueue()
        self._has_ended = False
        self._thread: threading.Thread | None = None

    def call(self, method: str, value: object) -> None:
        if self._thread is None:
            self._thread = threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._serve, asyncio.get_running_loop()),
                name="asyncbench-output",
                daemon=True,
            )
            self._thread.start()
        self._calls.put((method, value))

    def idle(self) -> asyncio.Event:
        """An event that is set once the calls so far have been made."""
        self.call("idle", event := asyncio.Event())
        return event

    def drop(self, cause: str) -> None:
        name = type(self._output).__name__
        message = f"The output {name} was dropped: {cause}. What it writes may be incomplete."
        self.failure = self.failure or Note("output_failed", message)

    def end(self) -> None:
        self._has_ended = True
        self._calls.put(None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while (call := self._calls.get()) and not self._has_ended:
            method, value = call
            if method == "idle":
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(value.set)
            elif not self.failure:
                try:
                    getattr(self._output, method)(value)
                except BaseException as error:
                    text = str(error)[: limits.ERROR_MESSAGE_CHARACTERS].rstrip(".")
                    self.drop(f"its {method}() raised {type(error).__name__}: {text}")
