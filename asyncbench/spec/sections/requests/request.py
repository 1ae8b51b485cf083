"""The [[request]] table, with its tensors and what it expects."""

from collections.abc import Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypedDict,
    Unpack,
)

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, model_validator

from asyncbench.spec import fields
from asyncbench.spec.expectations import checked_json, checked_pattern
from asyncbench.spec.fields import OneOrMore, whole
from asyncbench.spec.sections.base import NestedTable, StrPath, UntypedDict, key
from asyncbench.spec.sections.requests.chat import Chat, ChatDict

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BYTES",
]  # fmt: skip
BodyOrder = Literal["random", "shuffle", "in-order"]

BODY_SOURCES = ("body", "json", "file", "lines", "invoke_args", "random", "tensors", "chat")
OWN_ROUTING = ("endpoint", "variant", "inference_component")  # a request may have these too
_Method = Annotated[str, BeforeValidator(fields.method)]
_Pattern = Annotated[str, BeforeValidator(checked_pattern)]
_WantedJson = Annotated[dict[str, Any], BeforeValidator(checked_json)]
_StatusCode = Annotated[StrictInt, Field(ge=200, le=599), whole(200)]


class TensorDict(TypedDict):
    name: str
    shape: Sequence[int]
    datatype: Datatype


class Tensor(NestedTable):
    """One input of a Triton request, filled with seeded values."""

    _location = ("request", "tensors")

    name: fields.OneLine = Field(description="The input's name in the model.")
    shape: list[fields.Count] = Field(description="The size of each dimension.")
    datatype: Datatype = Field(description="The type of its elements.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[TensorDict]) -> None: ...


class ExpectDict(TypedDict, total=False):
    status: int | Sequence[int] | None
    contains: str | None
    matches: str | None
    json: Mapping[str, Any] | None
    captured: bool | None
    tolerance: float | None


class Expect(NestedTable):
    """What a response must be like to count as ok."""

    _location = ("request", "expect")

    status: OneOrMore[_StatusCode] = key("The statuses to accept; by default, any 2xx.", [])
    contains: fields.FilledText | None = key("Text that the response's body must hold.")
    matches: _Pattern | None = key("A regular expression to find in the body.")
    json_value: _WantedJson | None = key("The wanted value at each JMESPath.", alias="json")
    captured: StrictBool | None = key("With Data Capture: whether it must equal the captured one.")
    tolerance: fields.Proportion | None = key("With captured: the share that a number may be off.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ExpectDict]) -> None: ...


class RequestDict(TypedDict, total=False):
    name: str | None
    weight: float | None
    body: str | bytes | Mapping[Literal["base64"], str] | None
    json: Any
    file: StrPath | None
    lines: StrPath | None
    invoke_args: StrPath | None
    random: int | str | None
    tensors: Sequence[Tensor | TensorDict | UntypedDict] | None
    chat: Chat | ChatDict | UntypedDict | None
    binary: bool | None
    content_type: str | None
    accept: str | None
    custom_attributes: str | None
    headers: Mapping[str, str | float] | None
    expect: Expect | ExpectDict | UntypedDict | None
    stream: bool | None
    unique: str | None
    method: str | None
    path: str | None
    order: BodyOrder | None
    endpoint: str | None
    variant: str | None
    inference_component: str | None


class RequestSpec(NestedTable):
    """One kind of request: its bodies, its headers and its share of the load."""

    _location = ("request",)

    name: fields.OneLine | None = key("The name of its row in the results.")
    weight: fields.Weight = key("Its share of the load, relative to other requests.", 1.0)
    body: fields.TextOrBytes | None = key("The body: text, or bytes in base64.", repr=False)
    json_value: fields.AnyJson = key("The body, sent as JSON.", alias="json", repr=False)
    file: fields.FilePath | None = key("A file or a glob; each file is one body.")
    lines: fields.FilePath | None = key("A file or a glob; each line is one body.")
    invoke_args: fields.FilePath | None = key("A file of InvokeEndpoint arguments, a call a row.")
    random: fields.BodySize | None = key('The size of a body of random bytes, such as "64KiB".')
    tensors: list[Tensor] | None = key("The inputs of a Triton request.")
    chat: Chat | None = key("Prompts for a language model. It makes `stream` true by default.")
    binary: StrictBool = key("Whether to send tensors in Triton's binary form.", False)
    content_type: fields.OneLine | None = key("The Content-Type header.")
    accept: fields.OneLine | None = key("The Accept header.")
    custom_attributes: fields.OneLine | None = key("SageMaker's CustomAttributes.", repr=False)
    headers: dict[str, fields.HeaderValue] = key("More headers; may use ${NAME}.", {}, repr=False)
    expect: Expect | None = key("What a response must be like.")
    stream: StrictBool = key("Whether to read the response as a stream of tokens.", False)
    unique: fields.FilledText | None = key("A marker in each body, replaced by new text.")
    method: _Method | None = key("With url: the method; POST with a body, else GET.")
    path: fields.OneLine | None = key("With url: added to its path.", repr=False)
    order: BodyOrder | None = key("How its bodies follow one another; by default, at random.")
    endpoint: fields.ResourceName | None = key("Its own endpoint, in place of the target's.")
    variant: fields.ResourceName | None = key("Its own production variant.")
    inference_component: fields.ResourceName | None = key("Its own inference component.")

    @model_validator(mode="before")
    @classmethod
    def _chat_streams(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(chat := data.get("chat"), dict)):
            return data
        if isinstance(chat.get("stream"), bool):
            return data | {"stream": chat["stream"]}
        return data | {"stream": True} if data.get("stream") is None else data

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[RequestDict]) -> None: ...
