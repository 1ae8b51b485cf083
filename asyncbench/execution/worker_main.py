"""A child process's life: prepare, run, and again, until the pipe from its parent closes."""

import asyncio
import gc
import os
import sys
from typing import IO, Any

from asyncbench.core.aio import new_loop
from asyncbench.core.errors import StartError
from asyncbench.engine.events import Command, Crashed
from asyncbench.execution.channel import Channel
from asyncbench.execution.local import LocalWorker


def tune_interpreter() -> None:
    """For a process that is ours alone."""
    # The other threads must hand the interpreter back to the sending loop quickly.
    sys.setswitchinterval(0.0002)
    # What is imported lives for good, and looking through it would pause the loop for long.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


async def serve(incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    worker = LocalWorker(spin=True)
    orders: asyncio.Queue[Any] = asyncio.Queue()

    def received(message: object) -> None:
        if isinstance(message, Command):
            worker.tell(message)
        else:
            orders.put_nowait(message)

    channel = Channel(incoming, outgoing, received, on_closed=lambda: os._exit(0))
    is_tuned = False
    while True:
        try:
            ready = await worker.prepare(*await orders.get())
            if not is_tuned:
                tune_interpreter()
                is_tuned = True
            channel.send(ready)
            async for event in worker.events():
                channel.send(event)
            # Between runs is the time for it; left alone, the last run's cycles would pile up.
            gc.collect()
        except StartError as error:
            channel.send(error)
        except Exception as error:
            channel.send(Crashed.of(error))


def main() -> None:
    # Nothing else, such as a credential_process, may read or write the parent's pipes.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
    new_loop().run_until_complete(serve(incoming, outgoing))


if __name__ == "__main__":
    main()
