"""A server's own counts of tokens, wherever its format puts them."""

from typing import NamedTuple

from asyncbench.wire.tokens.messages import JsonObject, as_count, summaries, table_in

_OUTPUT_KEYS = ("completion_tokens", "generated_tokens", "output_tokens")
_INPUT_KEYS = ("prompt_tokens", "input_tokens", "input_length")
# Anthropic's `input_tokens` leaves these two out.
_CACHE_READ, _CACHE_WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"


class Usage(NamedTuple):
    """The tokens that a server says it generated."""

    tokens: int
    reasoning: int | None  # of those


class PromptUsage(NamedTuple):
    """The tokens that a server says were in the prompt."""

    tokens: int
    cached: int | None  # of those


def usage_in(message: JsonObject) -> Usage | None:
    for summary in summaries(message):
        if tokens := _first_count(summary, _OUTPUT_KEYS):
            details = table_in(summary, "completion_tokens_details", "output_tokens_details")
            reasoning = details.get("reasoning_tokens", summary.get("reasoning_tokens"))
            return Usage(tokens, as_count(reasoning))
    tokens = _first_count(message, ("eval_count", "tokens_predicted"))  # Ollama, llama.cpp
    return Usage(tokens, None) if tokens else None


def prompt_usage_in(message: JsonObject) -> PromptUsage | None:
    for summary in summaries(message):
        tokens = _first_count(summary, _INPUT_KEYS)
        tokens += sum(as_count(summary.get(key)) or 0 for key in (_CACHE_READ, _CACHE_WRITE))
        if tokens:
            details = table_in(summary, "prompt_tokens_details", "input_tokens_details") or summary
            cached = details.get("cached_tokens", summary.get(_CACHE_READ))
            return PromptUsage(tokens, as_count(cached))
    tokens = _first_count(message, ("prompt_eval_count", "tokens_evaluated"))
    cached = table_in(message, "timings").get("cache_n")
    return PromptUsage(tokens, as_count(cached)) if tokens else None


def _first_count(table: JsonObject, keys: tuple[str, ...]) -> int:
    for key in keys:
        if count := as_count(table.get(key)):
            return count
    return 0
