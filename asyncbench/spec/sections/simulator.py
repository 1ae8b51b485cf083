"""The [simulator] table."""

from collections.abc import Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    TypedDict,
    Unpack,
)

from pydantic import BeforeValidator

from asyncbench.spec import fields
from asyncbench.spec.fields import matching
from asyncbench.spec.sections.base import DurationLike, NestedTable, key

# The keys that describe a made-up model, which a real container has no use for.
MADE_UP_MODEL = (
    "latency",
    "workers",
    "queue",
    "scale_after",
    "scale_to",
    "load_time",
    "error_rate",
    "tokens",
    "token_time",
    "prompt_token_time",
    "slowdown",
    "prefix_cache",
    "context",
)

_container = matching(
    r"http://(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?/?",
    "must be an http:// address with no login or path",
    'write it like "http://127.0.0.1:8080"',
    variables=False,
)
_model_dir = matching(
    r".*\{model\}.*",
    "must hold {model}",
    'write it like "/opt/ml/models/{model}/model"',
    variables=False,
)
_Container = Annotated[str, BeforeValidator(_container)]
_ModelDir = Annotated[str, BeforeValidator(_model_dir)]


class SimulatorDict(TypedDict, total=False):
    latency: DurationLike | Sequence[DurationLike] | None
    workers: int | None
    queue: int | None
    scale_after: DurationLike | None
    scale_to: int | None
    cache: int | None
    load_time: DurationLike | None
    error_rate: float | None
    tokens: int | None
    token_time: DurationLike | None
    prompt_token_time: DurationLike | None
    slowdown: float | None
    prefix_cache: int | None
    context: int | None
    container: str | None
    model_dir: str | None


class Simulator(NestedTable):
    """How the simulated endpoint behaves."""

    _location = ("simulator",)

    latency: fields.DurationRange | None = key("The time to serve a request, or [low, high].")
    workers: fields.Count | None = key("How many requests are served at once.")
    queue: fields.CountFromZero | None = key("How many may wait; more are throttled.")
    scale_after: fields.Duration | None = key("How long after the queue first fills it scales.")
    scale_to: fields.Count | None = key("How many workers it has once it has scaled.")
    cache: fields.Count | None = key("How many models stay loaded.")
    load_time: fields.Duration | None = key("The time to load a model.")
    error_rate: fields.Proportion | None = key("The fraction of requests that fail.")
    tokens: fields.Count | None = key("The number of tokens in a streamed response.")
    token_time: fields.Duration | None = key("The time between two tokens.")
    prompt_token_time: fields.Duration | None = key("The time to read a token that is not cached.")
    slowdown: fields.Proportion | None = key("The share of token_time that each other stream adds.")
    prefix_cache: fields.CountFromZero | None = key("How many tokens of prompts stay cached.")
    context: fields.Count | None = key("The most tokens that a prompt and its reply may have.")
    container: _Container | None = key("The address of a real model container to forward to.")
    model_dir: _ModelDir | None = key("With container: each model's folder in it, with {model}.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SimulatorDict]) -> None: ...
