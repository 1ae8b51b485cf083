"""The [request.chat] table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack

from pydantic import Field, PlainValidator, StrictBool, StrictInt, WithJsonSchema

from asyncbench.core import limits
from asyncbench.core.bodies.chat import ChatApi
from asyncbench.spec import fields
from asyncbench.spec.fields import int_if_whole, whole
from asyncbench.spec.problems import BadValue, show, suggest
from asyncbench.spec.sections.base import NestedTable, StrPath, UntypedDict, key

_NORMAL_KEYS = ("mean", "stddev")
_LENGTH_FIX = "write it like 128, [64, 256] or { mean = 128, stddev = 16 }"


def _count_or_pair(value: Any, most: int, fix: str) -> int | list[int]:
    ends = [int_if_whole(end) for end in fields.listed(value)]
    if isinstance(value, list) and len(ends) != 2:
        raise BadValue(value, "must be one value or a pair", fix)
    if not all(type(end) is int and 1 <= end <= most for end in ends):
        raise BadValue(value, f"must hold only whole numbers from 1 to {most:,}", fix)
    if ends[0] > ends[-1]:
        raise BadValue(value, "must have its lower end first", f"write {show(ends[::-1])}")
    return ends if isinstance(value, list) else int(ends[0])


def _length(value: Any) -> Any:
    if not isinstance(value, dict):
        return _count_or_pair(value, limits.TOKENS, _LENGTH_FIX)
    if unknown := next((name for name in value if name not in _NORMAL_KEYS), None):
        raise BadValue(value, f"has no key {show(unknown)}", suggest(unknown, _NORMAL_KEYS))
    for name, least in (("mean", 1), ("stddev", 0)):
        figure = value.get(name, 0)
        if type(figure) not in (int, float) or not least <= figure <= limits.TOKENS:
            cause = f"must have a {name} from {least} to {limits.TOKENS:,}"
            raise BadValue(value, cause, _LENGTH_FIX)
    return value


def _schema_of_counts(most: int, *others: dict[str, Any]) -> WithJsonSchema:
    count = {"type": "integer", "minimum": 1, "maximum": most}
    pair = {"type": "array", "items": count, "minItems": 2, "maxItems": 2}
    return WithJsonSchema({"anyOf": [count, pair, *others]})


_NORMAL_SCHEMA = {
    "type": "object",
    "properties": {
        "mean": {"type": "number", "minimum": 1, "description": "The mean length."},
        "stddev": {"type": "number", "minimum": 0, "description": "Its standard deviation."},
    },
    "required": ["mean"],
    "additionalProperties": False,
}
TokenLength = Annotated[
    int | list[int] | dict[str, int | float],
    PlainValidator(_length),
    _schema_of_counts(limits.TOKENS, _NORMAL_SCHEMA),
]
_TurnCount = Annotated[
    int | list[int],
    PlainValidator(lambda value: _count_or_pair(value, limits.TURNS, "write it like 3 or [1, 5]")),
    _schema_of_counts(limits.TURNS),
]
_UpToMostTokens = Annotated[StrictInt, Field(ge=1, le=limits.TOKENS), whole(64)]
_LengthLike = int | Sequence[int] | Mapping[str, float]


class PrefixDict(TypedDict, total=False):
    tokens: int
    count: int | None


class Prefix(NestedTable):
    """System prompts that many requests share."""

    _location = ("request", "chat", "prefix")

    tokens: _UpToMostTokens = Field(description="The length of each. It is part of input_tokens.")
    count: _UpToMostTokens = key("How many different ones there are.", 1)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[PrefixDict]) -> None: ...


class ChatDict(TypedDict, total=False):
    model: str | None
    input_tokens: _LengthLike | None
    output_tokens: _LengthLike | None
    prefix: Prefix | PrefixDict | UntypedDict | None
    turns: int | Sequence[int] | None
    api: ChatApi | None
    stream: bool | None
    extra: Mapping[str, Any] | None
    dataset: StrPath | None


class Chat(NestedTable):
    """Prompts for a language model, a new one for each request."""

    _location = ("request", "chat")

    model: fields.OneLine | None = key('The body\'s "model".')
    input_tokens: TokenLength | None = key("A prompt's length, by the server's count.")
    output_tokens: TokenLength | None = key("A reply's length.")
    prefix: Prefix | None = key("Shared system prompts. Without it, no two prompts begin alike.")
    turns: _TurnCount | None = key("The calls in a conversation: a number, or [low, high].")
    api: ChatApi = key("The form of the body.", "chat")
    stream: StrictBool | None = key("Whether to ask for a stream, as it does by default.")
    extra: dict[str, fields.AnyJson] | None = key("More keys, merged into the body.", repr=False)
    dataset: fields.FilePath | None = key("A ShareGPT file, in place of made-up text.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ChatDict]) -> None: ...
