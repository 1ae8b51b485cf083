"""Sends objects over a pair of pipes, on threads, since not every loop can watch a pipe."""

import asyncio
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any


class Channel:
    """One end of the pipes. `on_message` is called on the loop, and `on_closed` on a thread."""

    def __init__(
        self,
        incoming: IO[bytes],
        outgoing: IO[bytes],
        on_message: Callable[[Any], None],
        on_closed: Callable[[], object],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._unsent: SimpleQueue[object] = SimpleQueue()
        self._on_message, self._on_closed = on_message, on_closed
        self._threads = [
            threading.Thread(target=self._read, args=(incoming,), daemon=True),
            threading.Thread(target=self._write, args=(outgoing,), daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def send(self, message: object) -> None:
        self._unsent.put(message)

    def close(self) -> None:
        """Closes the outgoing pipe, and waits briefly for both threads to end."""
        self._unsent.put(None)
        for thread in self._threads:
            thread.join(0.2)

    def _read(self, pipe: IO[bytes]) -> None:
        # RuntimeError is a loop that has closed in the meantime.
        with suppress(EOFError, OSError, pickle.UnpicklingError, RuntimeError), pipe:
            while True:
                self._loop.call_soon_threadsafe(self._on_message, pickle.load(pipe))
        with suppress(RuntimeError):
            self._on_closed()

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while (message := self._unsent.get()) is not None:
                pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
                pipe.flush()
