"""Notices a target that refuses us, as opposed to one that is failing under load."""

from asyncbench.core.call import Failure

_FIRST_RESPONSES = 20


class Refusals:
    def __init__(self) -> None:
        self.first: Failure | None = None
        self._refused = self._unanswered = 0
        self._expired_since_asked = self._failed_since_asked = 0

    def add(self, failure: Failure) -> None:
        self._failed_since_asked += 1
        self._expired_since_asked += failure.keys_expired
        if failure.refusal:
            self.first = self.first or failure
            self._refused += 1
        elif failure.status is None:
            self._unanswered += 1

    def are_all(self, ended: int) -> bool:
        """Whether every response among that many ended requests was a refusal."""
        return 0 < self._refused == ended - self._unanswered

    def are_decisive(self, ended: int) -> bool:
        return self._refused == _FIRST_RESPONSES and self.are_all(ended)

    def keys_have_expired(self, ended_since_asked: int) -> bool:
        expired = self._expired_since_asked > 0 and self._failed_since_asked == ended_since_asked
        self._expired_since_asked = self._failed_since_asked = 0
        return expired
