"""A call that a scenario made. It stands apart because only compiled code can subclass Call."""

import asyncio
from typing import Protocol

from asyncbench.core.call import Call
from asyncbench.hooks.response import Response


class CallMaker(Protocol):
    """The Round that made a call."""

    def deliver(self, call: "RoundCall") -> None: ...

    def count(self, call: "RoundCall") -> None: ...


class RoundCall(Call):
    __slots__ = ("ended", "made_during", "response", "round", "task")
    ended: asyncio.Future[None]
    made_during: BaseException | None  # the exception that it cleans up after, as in a `finally`
    response: Response
    round: CallMaker
    task: object  # the child task that has its response, if the scenario made one
