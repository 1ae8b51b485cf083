"""The body and the usual path of each of the three APIs."""

from collections.abc import Sequence
from typing import Any

import orjson

from asyncbench.core.bodies.chat import PlannedChat

_ROLES = ("user", "assistant")
# Only some servers know these keys, so where `extra` turns one off, it is left out.
_EXACT_LENGTH_KEYS = ("ignore_eos", "ignore_eos_token")


def usual_path(chat: PlannedChat, *, stream: bool) -> str:
    if chat.api == "tgi":
        return "/generate_stream" if stream else "/generate"
    return "/v1/chat/completions" if chat.api == "chat" else "/v1/completions"


def asks_exact_length(chat: PlannedChat) -> bool:
    """Whether the server is told to go on past the model's own end."""
    body = _body(chat, "", [""], 1, stream=False)
    settings = body.get("parameters") if chat.api == "tgi" else body
    return isinstance(settings, dict) and any(map(settings.get, _EXACT_LENGTH_KEYS))


def write_body(
    chat: PlannedChat, system: str, messages: Sequence[str], output_tokens: int, *, stream: bool
) -> bytes:
    """`messages` are the user's and the model's in turn."""
    return orjson.dumps(_body(chat, system, messages, output_tokens, stream=stream))


def _body(
    chat: PlannedChat, system: str, messages: Sequence[str], output_tokens: int, *, stream: bool
) -> dict[str, Any]:
    body: dict[str, Any] = {"model": chat.model} if chat.model else {}
    if chat.api == "chat":
        body["messages"] = [{"role": "system", "content": system}] if system else []
        body["messages"] += [
            {"role": _ROLES[at % 2], "content": text} for at, text in enumerate(messages)
        ]
    else:
        prompt = "\n".join([system, *messages] if system else messages)
        body["inputs" if chat.api == "tgi" else "prompt"] = prompt
    if chat.api == "tgi":
        limit = {"max_new_tokens": output_tokens, "ignore_eos_token": True}
        body["parameters"] = limit | {"details": True}
    else:
        body |= {"max_tokens": output_tokens, "ignore_eos": True}
    body["stream"] = stream
    if stream and chat.api != "tgi":
        body["stream_options"] = {"include_usage": True}
    return _merged(body, chat.extra)


def _merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    for key, value in extra.items():
        if isinstance(value, dict) and isinstance(body.get(key), dict):
            _merged(body[key], value)
        elif key in _EXACT_LENGTH_KEYS and value is False:
            body.pop(key, None)
        else:
            body[key] = value
    return body
