"""Turns a [request.chat] into what the workers need to write its prompts."""

import hashlib
import math
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from asyncbench.chat.apis import usual_path, write_body
from asyncbench.core import limits
from asyncbench.core.bodies.base import Body
from asyncbench.core.bodies.chat import PlannedChat, TokenRange
from asyncbench.core.plan import MODEL_MARK
from asyncbench.planning.bodies import JSON, BodySource
from asyncbench.planning.chat.sharegpt import read_sharegpt
from asyncbench.planning.inputs import PlanInputs
from asyncbench.spec.sections import Chat

_DEVIATIONS = 3  # a normal length is kept within this many, so that there is a longest prompt


def plan_chat(key: str, chat: Chat, inputs: PlanInputs, *, model_in_body: bool) -> PlannedChat:
    """`key` is the request's. Raises SpecError."""
    turns = _range_of(chat.turns) or TokenRange.exactly(1)
    planned = PlannedChat(
        api=chat.api,
        model=chat.model or (MODEL_MARK if model_in_body else None),
        input_tokens=_range_of(chat.input_tokens),
        output_tokens=_range_of(chat.output_tokens),
        prefix_tokens=chat.prefix.tokens if chat.prefix else 0,
        prefix_count=chat.prefix.count if chat.prefix else 0,
        turns=(turns.low, turns.high),
        extra=chat.extra or {},
    )
    if not chat.dataset:
        return planned
    key = f"{key}.chat.dataset"
    read = partial(read_sharegpt, key, chat.dataset, turns.high)
    dataset, _ = inputs.load(key, ("sharegpt", chat.dataset, turns.high), read)
    return replace(planned, dataset=dataset)


def placeholder(chat: PlannedChat, inputs: PlanInputs, *, stream: bool) -> BodySource:
    """A body that stands for the prompts, and is equal only for chats that send the like."""
    digest = hashlib.sha256(repr(chat).encode())
    for turn in (turn for conversation in chat.dataset for turn in conversation):
        digest.update(f"{turn.answer_bytes} {turn.message}".encode())
    data = write_body(chat, "", [digest.hexdigest()], 1, stream=stream)
    source = BodySource((Body(data),), (("Content-Type", JSON),))
    return inputs.cache.once(("chat", data), lambda: source)


def path_to_add(chat: PlannedChat, url: str, *, stream: bool) -> str | None:
    """The rest of the API's usual path, if the url is only a server's address, or ends in /v1."""
    given, usual = urlsplit(url).path.rstrip("/"), usual_path(chat, stream=stream)
    if given.endswith("/v1") and usual.startswith("/v1"):
        return usual.removeprefix("/v1")
    return None if given else usual


def _range_of(written: int | list[int] | dict[str, int | float] | None) -> TokenRange | None:
    if isinstance(written, dict):
        mean, stddev = written["mean"], written.get("stddev", 0)
        if not stddev:
            return TokenRange.exactly(round(mean))
        low, high = math.floor(mean - _DEVIATIONS * stddev), math.ceil(mean + _DEVIATIONS * stddev)
        return TokenRange(max(1, low), min(high, limits.TOKENS), mean, stddev)
    if isinstance(written, list):
        return TokenRange(written[0], written[1], sum(written) / 2)
    return None if written is None else TokenRange.exactly(written)
