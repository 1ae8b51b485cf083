"""One conversation with a language model, which may have only one turn."""

from collections.abc import Iterator
from typing import NamedTuple

from asyncbench.chat.apis import write_body
from asyncbench.core.bodies.chat import AskedLengths, PlannedChat


class UserTurn(NamedTuple):
    """A message to send, and the length of the reply to ask for."""

    message: str
    output_tokens: int


class ChatCall(NamedTuple):
    body: bytes
    asked: AskedLengths


class Conversation:
    """Gives the call of each turn. `input_tokens` is what the first was made to, or 0."""

    def __init__(
        self,
        chat: PlannedChat,
        system: str,
        turns: Iterator[UserTurn],
        *,
        input_tokens: int,
        stream: bool,
        is_exact: bool,
    ) -> None:
        self._chat, self._system, self._turns = chat, system, turns
        self._input_tokens, self._stream, self._is_exact = input_tokens, stream, is_exact
        self._messages: list[str] = []
        self._next = next(turns, None)
        self.turn = 0  # the last that was given, from 1

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def next_call(self) -> ChatCall:
        assert self._next
        (message, output_tokens), self._next = self._next, next(self._turns, None)
        self._messages.append(message)
        self.turn += 1
        body = write_body(
            self._chat, self._system, self._messages, output_tokens, stream=self._stream
        )
        input_tokens = self._input_tokens if self.turn == 1 else 0
        source = 0 if input_tokens else hash((self._system, *self._messages))
        return ChatCall(
            body, AskedLengths(input_tokens, output_tokens if self._is_exact else 0, source)
        )

    def add_answer(self, text: str) -> None:
        self._messages.append(text)
