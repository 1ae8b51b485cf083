"""Reads what a body asks of a language model. A word is a token."""

from typing import Any, Literal, NamedTuple

_MOST_TOKENS = 10_000_000


class Prompt(NamedTuple):
    api: Literal["chat", "completions", "tgi"]
    tokens: list[str]
    max_tokens: int | None
    ignores_eos: bool
    wants_usage: bool


def prompt_in(body: dict[str, Any]) -> Prompt | None:
    """The prompt of a body in OpenAI's form or TGI's, or None for any other."""
    if isinstance(text := body.get("inputs"), str):
        settings = _table(body.get("parameters"))
        limit, ignores_eos = settings.get("max_new_tokens"), settings.get("ignore_eos_token")
        wants_usage = bool(settings.get("details"))
        return Prompt("tgi", text.split(), _count(limit), bool(ignores_eos), wants_usage)
    wants_usage = bool(_table(body.get("stream_options")).get("include_usage"))
    asked = (_count(body.get("max_tokens")), bool(body.get("ignore_eos")), wants_usage)
    if isinstance(text := body.get("prompt"), str):
        return Prompt("completions", text.split(), *asked)
    if isinstance(messages := body.get("messages"), list):
        return Prompt("chat", _with_template(messages), *asked)
    return None


def _with_template(messages: list[Any]) -> list[str]:
    tokens = []
    for message in map(_table, messages):
        tokens += [
            "<start>",
            str(message.get("role")),
            *str(message.get("content")).split(),
            "<end>",
        ]
    return [*tokens, "<start>", "assistant"]


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int | None:
    return min(value, _MOST_TOKENS) if type(value) is int and value > 0 else None
