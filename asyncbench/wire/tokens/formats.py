"""Finds the text and the ending in a message of each server's stream."""

from asyncbench.wire.tokens import messages
from asyncbench.wire.tokens.generation import Generation
from asyncbench.wire.tokens.messages import JsonObject, table_in
from asyncbench.wire.tokens.usage import prompt_usage_in

_ANTHROPIC_EVENTS = ("message_", "content_block_")
_RESPONSE_ENDINGS = ("response.completed", "response.incomplete")
_SURELY_CUMULATIVE = 3  # messages in a row, each of which went on from the one before


class FormatReader:
    """Adds one stream's messages to its Generation.

    `read` raises AttributeError or TypeError at another format that has one of the known keys.
    """

    def __init__(self, generation: Generation) -> None:
        self.failure: str | None = None  # that a choice's `finish_reason` stands for
        self.is_dynamic_batch = False
        self._generation = generation
        self._whole_text: str | None = ""  # of SGLang; None once it is seen to send only new text
        self._extensions = 0

    def read(self, message: JsonObject, now: int) -> bool:
        """Reads a message that has no `choices`, and says whether its format is a known one."""
        if message.get("token") is not None:
            self._read_tgi(message, now)
        elif isinstance(outputs := message.get("outputs"), list):
            return self._read_dynamic_batch(outputs, now)
        elif isinstance(kind := message.get("type"), str) and kind.startswith("response."):
            self._read_response_event(kind, message, now)
        elif isinstance(kind, str) and kind.startswith(_ANTHROPIC_EVENTS):
            self._read_anthropic(kind, message, now)
        elif isinstance(message.get("text_output"), str):
            self._read_plain(message["text_output"], message.get("finish_reason"), now)
        elif "meta_info" in message and isinstance(message.get("text"), str):
            self._read_plain(self._new_text(message["text"]), messages.reason_in(message), now)
        elif isinstance(message.get("stop"), bool) and isinstance(message.get("content"), str):
            ending = message["stop"] and (message.get("stop_type") or True)
            self._read_plain(message["content"], ending, now)
        elif isinstance(message.get("done"), bool) and (
            "response" in message or "model" in message
        ):
            self._read_ollama(message, now)
        else:
            return False
        return True

    def read_choice(self, choice: JsonObject, now: int) -> bool:
        """Reads one of OpenAI's `choices`, and says whether it is of a stream."""
        generation = self._generation
        if reason := choice.get("finish_reason"):
            generation.end(reason)
            self.failure = self.failure or messages.failure_of_reason(reason)
        if (delta := choice.get("delta")) is not None and (delta or "text" not in choice):
            if not generation.add(delta.get("content"), now):
                self._read_other_delta(delta, now, is_last=bool(reason))
        elif "text" in choice:
            if not (generation.add(choice["text"], now) or reason):
                generation.add_textless()
        elif "message" in choice or not reason:  # a whole reply has `message`
            return False
        return True

    def _read_other_delta(self, delta: JsonObject, now: int, *, is_last: bool) -> None:
        generation = self._generation
        if generation.add(messages.reasoning_text(delta), now, is_reasoning=True):
            return
        if not generation.add(messages.refusal_or_tool_text(delta), now):
            generation.hints_at_reasoning |= messages.hints_at_reasoning(delta)
            if not (is_last or delta.get("role")):
                generation.add_textless()

    def _read_plain(self, text: object, ending: object, now: int) -> None:
        """Reads a message that is one token, or an ending, or both."""
        if not (self._generation.add(text, now) or ending):
            self._generation.add_textless()
        if ending:
            self._generation.end(ending)

    def _read_tgi(self, message: JsonObject, now: int) -> None:
        token, generation = message["token"], self._generation
        is_special = token.get("special") or token.get("special_token")
        if is_special or not generation.add(token.get("text"), now):
            generation.add_textless()
        if message.get("generated_text") is not None:
            generation.end(messages.reason_in(message))

    def _read_dynamic_batch(self, outputs: list[object], now: int) -> bool:
        if not all(isinstance(text, str) for text in outputs):
            return False
        self.is_dynamic_batch = True
        for text in outputs:
            self._read_plain(text, None, now)
        return True

    def _read_response_event(self, kind: str, message: JsonObject, now: int) -> None:
        if kind.endswith(".delta") and kind != "response.audio.delta":
            self._generation.add(message.get("delta"), now, is_reasoning=".reasoning" in kind)
        elif kind in _RESPONSE_ENDINGS:
            self._generation.end(messages.reason_in(message["response"]) or "completed")
        elif table_in(message, "item").get("type") == "reasoning":
            self._generation.hints_at_reasoning = True

    def _read_anthropic(self, kind: str, message: JsonObject, now: int) -> None:
        generation, delta = self._generation, table_in(message, "delta")
        if kind == "content_block_delta":
            if not generation.add(delta.get("text") or delta.get("partial_json"), now):
                generation.add(delta.get("thinking"), now, is_reasoning=True)
        elif kind == "message_start":  # its count of the output is only of the first token
            generation.prompt_usage = prompt_usage_in(message["message"])
        elif kind == "message_delta" and delta.get("stop_reason"):
            generation.end(delta["stop_reason"])
        elif "thinking" in table_in(message, "content_block").get("type", ""):
            generation.hints_at_reasoning = True

    def _read_ollama(self, message: JsonObject, now: int) -> None:
        said = table_in(message, "message") or message
        ending = message["done"] and (message.get("done_reason") or True)
        if self._generation.add(said.get("thinking"), now, is_reasoning=True) and not ending:
            return
        text = said.get("content") or said.get("response")
        if not text and said.get("tool_calls"):
            text = messages.describe(said["tool_calls"])
        self._read_plain(text, ending, now)

    def _new_text(self, text: str) -> str:
        """SGLang sends all the text so far, unless it was started to send only what is new."""
        if (before := self._whole_text) is None:
            return text
        if not text.startswith(before) and self._extensions < _SURELY_CUMULATIVE:
            is_trimmed = bool(text) and before.startswith(text) and self._extensions > 1
            if not is_trimmed:  # as when a stop string is taken off the end
                self._whole_text = None
                return text
        self._whole_text = text
        self._extensions += len(text) > len(before)
        return text[len(before) :]
