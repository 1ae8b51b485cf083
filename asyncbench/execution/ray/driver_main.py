"""The driver as a child process."""

import asyncio
import os
import sys

from asyncbench.core.processes import take_over_stdio
from asyncbench.execution.ray.driver import Driver, is_ray_initialised

if __name__ == "__main__":
    asyncio.run(Driver(own_process=True).serve(*take_over_stdio()))
    if is_ray_initialised():
        sys.modules["ray"].shutdown()
    os._exit(0)
