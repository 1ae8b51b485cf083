"""The sticky sessions that the simulator has opened."""

import re
import time
import uuid
from collections import OrderedDict
from dataclasses import dataclass

from asyncbench.simulator import faults

NEW_SESSION = "NEW_SESSION"
LIFETIME_SECONDS = 1200.0
MAX_OPEN = 200_000


@dataclass(slots=True)
class OpenSession:
    id: str
    expires: float
    calls: int = 0

    def header(self) -> str:
        """The value of X-Amzn-SageMaker-New-Session-Id."""
        expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.expires))
        return f"{self.id}; Expires={expires}"


class Sessions:
    """Holds the open sessions, oldest first. Times are seconds since the epoch.

    An id is a random prefix and a serial number, so a closed one is known without being kept.
    """

    def __init__(self) -> None:
        self._prefix = str(uuid.uuid4())[:-12]
        self._own_id = re.compile(self._prefix + "([0-9a-f]{12})")
        self._issued = 0
        self._open: OrderedDict[str, OpenSession] = OrderedDict()

    def open(self, now: float) -> OpenSession:
        sessions = self._open
        while sessions and (
            len(sessions) >= MAX_OPEN or next(iter(sessions.values())).expires <= now
        ):
            sessions.popitem(last=False)
        session = OpenSession(f"{self._prefix}{self._issued:012x}", now + LIFETIME_SECONDS)
        self._issued += 1
        sessions[session.id] = session
        return session

    def find(self, session_id: str, now: float) -> OpenSession | None:
        """The session, or None if the id was not issued here. Raises Fault if it has ended."""
        session = self._open.get(session_id)
        if session and now < session.expires:
            return session
        own = self._own_id.fullmatch(session_id)
        if own and int(own[1], 16) < self._issued:
            raise faults.invalid(f"Session {session_id} is closed or has expired.")
        return None

    def close(self, session: OpenSession) -> None:
        self._open.pop(session.id, None)

    def close_all(self) -> None:
        self._open.clear()
