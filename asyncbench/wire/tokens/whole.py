"""Reads a language model's reply that was not streamed."""

from typing import NamedTuple

import orjson

from asyncbench.wire.tokens.messages import JsonObject, reason_in, table_in
from asyncbench.wire.tokens.usage import PromptUsage, prompt_usage_in, usage_in


class WholeGeneration(NamedTuple):
    """What the reply says of itself. A batch's counts are added up."""

    tokens: int
    prompt_usage: PromptUsage | None
    finish_reason: str | None


def read_generation(body: bytes | bytearray) -> WholeGeneration:
    replies = _replies_in(body)
    prompts = list(filter(None, map(prompt_usage_in, replies)))
    cached = [each.cached for each in prompts if each.cached is not None]
    total = PromptUsage(sum(each.tokens for each in prompts), sum(cached) if cached else None)
    return WholeGeneration(
        sum(usage.tokens for usage in map(usage_in, replies) if usage),
        total if prompts else None,
        reason_in(_first_choice(replies[0])) if replies else None,
    )


def answer_in(body: bytes | bytearray) -> str:
    """The generated text of a reply in OpenAI's format or TGI's, without its reasoning."""
    choice = _first_choice(next(iter(_replies_in(body)), {}))
    texts = (
        table_in(choice, "message").get("content"),
        *map(choice.get, ("text", "generated_text")),
    )
    return next((text for text in texts if isinstance(text, str)), "")


def _replies_in(body: bytes | bytearray) -> list[JsonObject]:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return []
    replies = document if isinstance(document, list) else [document]
    return [reply for reply in replies if isinstance(reply, dict)]


def _first_choice(reply: JsonObject) -> JsonObject:
    match reply:
        case {"choices": [dict(choice), *_]}:
            return choice
    return reply
