"""Reads the events of one stream: its tokens, any failure, and what could not be read."""

import re
from collections.abc import Callable

from asyncbench.core import limits
from asyncbench.wire.tokens import messages
from asyncbench.wire.tokens.formats import FormatReader
from asyncbench.wire.tokens.generation import Generation
from asyncbench.wire.tokens.lines import LineReader
from asyncbench.wire.tokens.messages import JsonObject
from asyncbench.wire.tokens.usage import prompt_usage_in, usage_in

_NO_CONTENT = re.compile(rb":|(?:id|retry):|(?:data:\s*)?(?:\[DONE\])?$")
_CUT_OBJECT = re.compile(rb'(?:data:\s*)?\{\s*"')
_ERROR_KEY = re.compile(rb'"error"\s*:\s*[{\["][^}\]"]|"error"\s*:\s*[{\[]"')
_TGI_KEYS = {"index", "token", "top_tokens", "generated_text", "details"}


class TokenCounter(LineReader):
    """Is fed one stream, and fills in its `generation`."""

    def __init__(self, on_text: Callable[[bytes], None] | None = None) -> None:
        super().__init__()
        self.generation = Generation(on_text)
        self.error: str | None = None
        self.is_known_format = False
        self.first_of_other_format: str | None = None
        self.unreadable = 0
        self.first_unreadable = b""
        self._formats = FormatReader(self.generation)
        self._is_error_event = False
        self._trailing_text = b""

    def finish(self) -> None:
        super().finish()
        self.generation.finish()
        if self._has_skipped:
            self._note_other_format("a line that is too long to read")
        if self._is_error_event:
            self._fail("An error event with no data")
        if self._trailing_text:  # LMI's dynamic batch ends with the bare text of an exception
            self._fail(self._trailing_text.decode(errors="replace"))

    def _read_message(self, message: JsonObject, now: int) -> None:
        generation = self.generation
        pieces_before = generation.pieces
        try:
            if (choices := message.get("choices")) is not None:
                for choice in choices:
                    if self._formats.read_choice(choice, now):
                        self.is_known_format = True
                    else:
                        self._note_other_format(message)
            elif self._formats.read(message, now):
                self.is_known_format, self._trailing_text = True, b""
            elif message.keys() - {"usage"} and message.get("type") != "ping":
                self._note_other_format(message)
        except (AttributeError, TypeError, KeyError):  # it has a known key, but is another format
            self._note_other_format(message)
        if self._is_error_event:
            self._fail(messages.describe(message.get("error") or message))
        if choices:
            is_plain = not (message.get("usage") or message.get("error"))
        else:
            is_plain = message.keys() <= _TGI_KEYS and not message.get("details")
        if is_plain and generation.pieces > pieces_before and not generation.has_ending:
            return  # as nearly always, it held text and nothing else
        self._fail(self._formats.failure or messages.failure_in(message))
        self._read_usage(message, with_first_piece=generation.pieces > pieces_before == 0)

    def _read_usage(self, message: JsonObject, *, with_first_piece: bool) -> None:
        generation, holder = self.generation, messages.table_in(message, "response") or message
        if usage := usage_in(holder):
            generation.set_usage(usage, with_first_piece=with_first_piece)
        if prompt := prompt_usage_in(holder):
            # Anthropic's last count may repeat a part of its first, without the cached tokens.
            is_less = (
                prompt.cached is None and prompt.tokens < (generation.prompt_usage or prompt)[0]
            )
            generation.prompt_usage = generation.prompt_usage if is_less else prompt

    def _read_other(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        if field == b"event":
            if self._is_error_event:
                self._fail("An error event with no data")
            self._is_error_event = value.strip() == b"error"
        elif field == b"error" or (field == b"data" and self._is_error_event):
            self._fail(value.decode(errors="replace").strip() or "An error event with no data")
        elif not _NO_CONTENT.match(line):
            self._read_unreadable(line[: limits.ERROR_BODY_BYTES])

    def _read_unreadable(self, line: bytes) -> None:
        is_cut = _CUT_OBJECT.match(line)
        if is_cut and _ERROR_KEY.search(line):
            self._fail(line.decode(errors="replace"))
        elif is_cut or self.is_known_format:
            self.unreadable += 1
            self.first_unreadable = self.first_unreadable or line
            if self._formats.is_dynamic_batch and not is_cut:
                self._trailing_text = self._trailing_text or line
        else:
            self._note_other_format(line.decode(errors="replace"))

    def _note_other_format(self, event: JsonObject | str) -> None:
        if self.first_of_other_format is None:
            self.first_of_other_format = messages.as_text(event)

    def _fail(self, error: str | None) -> None:
        if error and not self.error:
            self.error = messages.as_text(error)
