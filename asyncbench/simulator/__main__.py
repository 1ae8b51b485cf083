"""The child that `SimulatorProcess` starts: a command a line on stdin, an answer a line on stdout.

Commands do not go over HTTP, because nearly every path of the server takes load.
"""

import asyncio
import json
import os
import sys

from asyncbench.simulator.process import ANSWER_MARK
from asyncbench.simulator.runtime import Runtime
from asyncbench.simulator.server import listening, run_as_server
from asyncbench.simulator.settings import ACCESS_KEY_ID, SECRET_ACCESS_KEY, Settings
from asyncbench.simulator.signatures import Verifier


async def _serve_parent() -> None:
    verifier = Verifier({ACCESS_KEY_ID: SECRET_ACCESS_KEY}, accept_unknown_keys=False)
    runtime = Runtime(Settings(), verifier)
    async with listening(runtime, port=0) as url:
        # The parent reads only while it waits for an answer, so logging could fill the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            command = json.loads(line)
            if "reset" in command:
                await runtime.close()
                runtime.reset(Settings.from_spec(command["reset"]))
            counts, filled_at = vars(runtime.counts()), runtime.queue_filled_at()
            answer = json.dumps({"url": url, "counts": counts, "queue_filled_at": filled_at})
            print(ANSWER_MARK + answer, flush=True)


if __name__ == "__main__":
    run_as_server(_serve_parent())
