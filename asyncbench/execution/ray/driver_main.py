"""The driver as a child process."""

import asyncio
import os
import sys
from pathlib import Path

from asyncbench.execution.ray.driver import Driver, is_ray_initialised


def main() -> None:
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Ray prints to stdout whatever it is told, and that must not land among the answers.
    with Path(os.devnull).open("r+b") as nowhere:
        os.dup2(nowhere.fileno(), 0)
        os.dup2(nowhere.fileno(), 1)
    asyncio.run(Driver(own_process=True).serve(incoming, outgoing))
    if is_ray_initialised():
        sys.modules["ray"].shutdown()
    os._exit(0)


if __name__ == "__main__":
    main()
