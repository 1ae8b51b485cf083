"""The simulated language model's replies, in the format that each prompt came in."""

from typing import Any

from asyncbench.simulator.language.model import Completion
from asyncbench.simulator.language.prompt import Prompt
from asyncbench.simulator.streams import DONE, FAILURE, WORDS, event, payload_part, stream_error


class Replies:
    """Writes one completion: whole, or as the parts of a stream. `framed` is for SageMaker."""

    def __init__(
        self, prompt: Prompt, completion: Completion, model: str | None, *, framed: bool
    ) -> None:
        self._prompt, self._completion, self._framed = prompt, completion, framed
        # A header need not be UTF-8.
        name = (model or "simulated").encode(errors="replace").decode()
        self._head = {"id": "cmpl-simulated", "model": name}
        self._tokens = [self._part(event(self._token(word))) for word in WORDS]

    def whole(self) -> dict[str, Any]:
        if self._prompt.api == "tgi":
            return self._tgi_ending()
        said = {"message": {"role": "assistant", "content": self._text()}}
        choice = said if self._prompt.api == "chat" else {"text": self._text()}
        return self._chunk(choice, self._completion.finish_reason) | {"usage": self._usage()}

    def opening(self) -> bytes:
        role = self._chunk({"delta": {"role": "assistant", "content": ""}})
        return self._part(event(role)) if self._prompt.api == "chat" else b""

    def token(self, index: int) -> bytes:
        is_last = index + 1 == self._completion.tokens and not self._completion.fails
        if self._prompt.api == "tgi" and is_last:
            return self._part(event(self._token(WORDS[index % len(WORDS)]) | self._tgi_ending()))
        return self._tokens[index % len(WORDS)]

    def closing(self) -> bytes:
        if self._completion.fails:
            return stream_error(FAILURE) if self._framed else event({"error": {"message": FAILURE}})
        if self._prompt.api == "tgi":
            return b""
        nothing: dict[str, Any] = {"delta": {}} if self._prompt.api == "chat" else {"text": ""}
        events = [self._chunk(nothing, self._completion.finish_reason)]
        if self._prompt.wants_usage:
            events.append(self._head | {"choices": [], "usage": self._usage()})
        return self._part(b"".join(map(event, events)) + DONE)

    def _part(self, data: bytes) -> bytes:
        return payload_part(data) if self._framed else data

    def _text(self) -> str:
        return "".join(WORDS[index % len(WORDS)] for index in range(self._completion.tokens))

    def _token(self, word: str) -> dict[str, Any]:
        if self._prompt.api == "tgi":
            return {"token": {"id": 0, "text": word, "logprob": 0.0, "special": False}}
        is_chat = self._prompt.api == "chat"
        return self._chunk({"delta": {"content": word}} if is_chat else {"text": word})

    def _chunk(self, choice: dict[str, Any], reason: str | None = None) -> dict[str, Any]:
        return self._head | {"choices": [{"index": 0, **choice, "finish_reason": reason}]}

    def _usage(self) -> dict[str, Any]:
        completion = self._completion
        return {
            "prompt_tokens": completion.input_tokens,
            "completion_tokens": completion.tokens,
            "total_tokens": completion.input_tokens + completion.tokens,
            "prompt_tokens_details": {"cached_tokens": completion.cached_tokens},
        }

    def _tgi_ending(self) -> dict[str, Any]:
        completion = self._completion
        details = {
            "finish_reason": "length" if completion.finish_reason == "length" else "eos_token",
            "generated_tokens": completion.tokens,
            "input_length": completion.input_tokens,
        }
        return {
            "generated_text": self._text(),
            "details": details if self._prompt.wants_usage else None,
        }
