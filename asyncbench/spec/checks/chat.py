"""Checks the keys of a [request.chat] against each other."""

from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.paths import require_file
from asyncbench.spec.sections import Chat, RequestSpec

# The keys of a body that `chat` writes itself, and what to set in place of each.
_OWN_KEYS = {
    "messages": "chat.dataset",
    "prompt": "chat.dataset",
    "inputs": "chat.dataset",
    "stream": "chat.stream",
    "max_tokens": "chat.output_tokens",
    "parameters.max_new_tokens": "chat.output_tokens",
}


def check_chat(key: str, request: RequestSpec, chat: Chat, check: Checker) -> None:
    """`key` is the request's."""
    check.unused(key, request, ("unique",), "bodies of your own: chat makes each prompt new")
    if not chat.dataset:
        check.unused(key, request, ("order",), "several bodies, or a chat.dataset")
    else:
        with check.problems.gathering():
            require_file(f"{key}.chat.dataset", chat.dataset)
    extra = chat.extra or {}
    parameters = extra.get("parameters")
    given = (
        {*extra, *(f"parameters.{n}" for n in parameters)} if type(parameters) is dict else extra
    )
    for name in (name for name in _OWN_KEYS if name in given):
        check.add(f"{key}.chat.extra.{name}", "is written by chat itself", f"set {_OWN_KEYS[name]}")
    length = chat.input_tokens
    shortest = length["mean"] if isinstance(length, dict) else length
    shortest = shortest[0] if isinstance(shortest, list) else shortest
    if chat.prefix and shortest and chat.prefix.tokens >= shortest:
        cause = f"is {chat.prefix.tokens:,}, which leaves nothing of input_tokens for the rest"
        fix = "raise input_tokens, since the prefix is part of it"
        check.add(f"{key}.chat.prefix.tokens", cause, fix)
