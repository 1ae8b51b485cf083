"""Notices when a language model's reply shows that the test is not the one that was asked for."""

from collections.abc import Iterator
from dataclasses import replace

from asyncbench.core.bodies.chat import AskedLengths
from asyncbench.core.call import Call, CallDetails, Notice
from asyncbench.core.plan import Plan

_REMEMBERED_PROMPTS = 100_000
_LENGTH_TOLERANCE = 0.05
_MOST_TOKENS_OFF = 50

_SHORT = Notice(
    "short_replies",
    "A reply had fewer tokens than chat.output_tokens, so the server did less work than was asked. "
    "It may not know ignore_eos (put its own setting in chat.extra), or the prompt and the reply "
    "may not fit its context.",
)
_LONG = Notice(
    "long_replies",
    "A reply had more tokens than chat.output_tokens, so the server did more work than was asked. "
    "Put its own name for the limit, such as max_completion_tokens, in chat.extra.",
)
_NO_USAGE = Notice(
    "no_usage",
    "A reply gave no count of its prompt's tokens, so input_tokens leaves it out, and the prompts' "
    "lengths are a guess of one token for each word. See whether the server can send usage, or "
    "try another chat.api.",
)
_REPEATED = Notice(
    "repeated_prompt",
    "A prompt had been sent before, and the server's cache held most of it, so its first token "
    "came sooner than a new prompt's would. Use [request.chat] with made-up text or a larger "
    "dataset, or begin each prompt with the marker of request.unique.",
)


class ReplyChecks:
    """Looks at one worker's ok replies that have a count of tokens, or a `chat` body."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._prompts: set[int] = set()

    def notices(self, call: Call, details: CallDetails) -> Iterator[Notice]:
        asked = details.asked
        if asked and not details.input_tokens:
            yield _NO_USAGE
        if asked and asked.output_tokens:
            yield from _length_notices(asked, details)
        # A made-up prompt comes again only where a trace has it twice.
        may_repeat = details.cached_tokens is not None and not (asked and asked.input_tokens)
        is_mostly_cached = 2 * (details.cached_tokens or 0) > details.input_tokens
        if may_repeat and self._was_sent_before(call, details) and is_mostly_cached:
            yield _REPEATED

    def _was_sent_before(self, call: Call, details: CallDetails) -> bool:
        if details.asked:
            prompt = details.asked.source
        else:
            prompt = hash(details.sent_body or call.resolve(self._plan)[1].data)
        was_sent = prompt in self._prompts
        if len(self._prompts) < _REMEMBERED_PROMPTS:
            self._prompts.add(prompt)
        return was_sent


def _length_notices(asked: AskedLengths, details: CallDetails) -> Iterator[Notice]:
    wanted, found = asked.output_tokens, details.tokens
    allowed = min(_LENGTH_TOLERANCE * wanted, _MOST_TOKENS_OFF)
    # With no count from the server, a piece of text may be several tokens.
    is_known = details.is_counted or details.finish_reason not in (None, "length")
    example = f"{found:,} tokens for {wanted:,}, with the finish_reason {details.finish_reason}."
    if found < wanted - allowed and found and is_known:
        yield replace(_SHORT, example=example)
    elif found > wanted + allowed + 1:  # LMI counts one too many
        yield replace(_LONG, example=example)
