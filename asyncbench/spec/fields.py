"""The types of the values in a spec: how each is checked, and its JSON Schema."""

import base64
import json
import os
import re
from collections.abc import Callable
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import urlsplit

import orjson
from pydantic import (
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    PlainValidator,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    WrapValidator,
)

from asyncbench.core import limits
from asyncbench.core.shapes import (
    find_shape,
    is_by_request,
    shape_classes,
    shape_of,
    shared_steps,
    total_rate,
)
from asyncbench.spec.paths import S3
from asyncbench.spec.problems import BadValue, show
from asyncbench.spec.secrets import VARIABLE, Secrets
from asyncbench.spec.validation import bad_value
from asyncbench.spec.values import (
    DURATION_SCHEMA,
    SIZE_SCHEMA,
    parse_duration,
    parse_rule,
    parse_size,
)

if TYPE_CHECKING:
    from asyncbench.core.shapes.base import Shape

_T = TypeVar("_T")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def _checked(adapter: TypeAdapter[_T], value: Any) -> _T:
    """One value, checked outside any table. Raises BadValue."""
    try:
        return adapter.validate_python(value)
    except ValidationError as failure:
        raise bad_value(failure.errors()[0]) from None


def _schema_from(build: Callable[[dict[str, Any]], dict[str, Any]]) -> GetPydanticSchema:
    """Makes a type's JSON Schema out of the one that pydantic would give it."""
    return GetPydanticSchema(get_pydantic_json_schema=lambda core, handler: build(handler(core)))


# Numbers. Their types are strict, so that neither true nor "5" is a number.


def int_if_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def numeric(fix: str) -> WrapValidator:
    """Gives a number's errors this fix, and lets 10.0 stand for 10."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(int_if_whole(value))
        except ValidationError as failure:
            raise BadValue(value, bad_value(failure.errors()[0]).cause, fix) from None

    return WrapValidator(check)


def whole(example: int) -> WrapValidator:
    return numeric(f"write a whole number, such as {example}")


def real(example: float) -> WrapValidator:
    return numeric(f"write a number, such as {example}")


FiniteNumber = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Count = Annotated[StrictInt, Field(ge=1, le=limits.REQUESTS), whole(100)]
CountFromZero = Annotated[StrictInt, Field(ge=0, le=limits.REQUESTS), whole(100)]
Weight = Annotated[FiniteNumber, Field(ge=0, le=limits.WEIGHT), real(3)]
Factor = Annotated[FiniteNumber, Field(gt=0, le=10**9), real(2)]
Proportion = Annotated[FiniteNumber, Field(ge=0, le=1), numeric("write a fraction, such as 0.9")]
SteadyRate = Annotated[
    FiniteNumber, Field(ge=0, le=limits.RATE), numeric("set requests per second, such as rate = 50")
]
SteadyUsers = Annotated[
    StrictInt, Field(ge=0, le=limits.USERS), numeric("set a number of users, such as users = 20")
]


def _floor(value: Any) -> float:
    """A share above 0, written as a fraction or as a percentage."""
    share = value
    if isinstance(value, str) and (percent := re.fullmatch(_PERCENTAGE, value)):
        share = float(Decimal(percent[1]) / 100)
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 < share <= 1:
        raise BadValue(value, "must be above 0 and at most 100%", 'write it like "90%", or 0.9')
    return float(share)


_PERCENTAGE = r"^\s*([0-9]+(?:\.[0-9]+)?)\s*%\s*$"
_FRACTION_SCHEMA = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
Floor = Annotated[
    float,
    BeforeValidator(_floor),
    WithJsonSchema({"anyOf": [_FRACTION_SCHEMA, {"type": "string", "pattern": _PERCENTAGE}]}),
]


# Loads, in any of the shapes of core/shapes.

_RATE = TypeAdapter[float](SteadyRate)
_USERS = TypeAdapter[float](SteadyUsers)


def _load(figure: TypeAdapter[float], value: Any) -> Any:
    if not (shape := find_shape(value)):
        fix = f"write {', or '.join(each.example for each in shape_classes())}"
        raise BadValue(value, "must have the form of a load", fix)
    try:
        return shape.check(value, lambda each: _checked(figure, each))
    except BadValue as error:
        if error.value is value:
            raise
        raise BadValue(value, f"each figure {error.cause}", error.fix) from None


def _rate(value: Any) -> Any:
    if not is_by_request(value):
        return _load(_RATE, value)
    if not value:
        raise BadValue(value, "names no request", "write it like { quiet = 10, noisy = 70 }")
    rates = {}
    for name, rate in value.items():
        try:
            rates[name] = _load(_RATE, rate)
        except BadValue as error:
            raise BadValue(value, f"the rate of {show(name)} {error.cause}", error.fix) from None
    if shared_steps(rates) >= limits.CURVE_POINTS:
        cause = f"has curves that add up to one of over {limits.CURVE_POINTS:,} points"
        raise BadValue(value, cause, "give them all the same number of points")
    _load(_RATE, shape_of(total_rate(rates)).peak)
    return rates


def _users(value: Any) -> Any:
    points = shape_of(users := _load(_USERS, value)).points
    if sum(abs(end - start) for start, end in pairwise(points)) > limits.USER_CHANGES:
        cause = f"must have users come or go at most {limits.USER_CHANGES:,} times"
        raise BadValue(value, cause, "give it fewer points, or split it into stages")
    return users


def _shapes_schema(figure: TypeAdapter[float]) -> dict[str, Any]:
    return {"anyOf": [shape.schema(figure.json_schema()) for shape in shape_classes()]}


def _rate_schema() -> dict[str, Any]:
    one = _shapes_schema(_RATE)
    table = {"type": "object", "additionalProperties": _shapes_schema(_RATE), "minProperties": 1}
    return {"anyOf": [*one["anyOf"], table]}


def checked_shape(value: Any) -> "Shape":
    """The shape of a `rate` or `users` that has not been checked yet. Raises BadValue."""
    return shape_of(_load(_RATE, value))


# A shape's value may be of any type, so pydantic must not hold it to the declared ones.
_AS_IT_IS = PlainSerializer(lambda value: value)
ShapedRate = Annotated[
    float | tuple[float, ...] | dict[str, float | tuple[float, ...]],
    PlainValidator(_rate),
    _AS_IT_IS,
    _schema_from(lambda _: _rate_schema()),
]
ShapedUsers = Annotated[
    int | tuple[int, ...],
    PlainValidator(_users),
    _AS_IT_IS,
    _schema_from(lambda _: _shapes_schema(_USERS)),
]


# Durations.


def _positive_duration(value: Any) -> float:
    if (seconds := parse_duration(value)) < 1e-6:
        raise BadValue(value, "must be above 0", 'write a duration, such as "30s"')
    return seconds


def _duration_range(value: Any) -> tuple[float, float]:
    """A pair of durations, the lower first. One duration is both ends."""
    if not isinstance(value, list):
        return parse_duration(value), parse_duration(value)
    if len(value) != 2:
        raise BadValue(value, "must be one value or a pair", "write a pair as [from, to]")
    try:
        low, high = map(parse_duration, value)
    except BadValue as error:
        raise BadValue(value, f"each end {error.cause}", error.fix) from None
    if low > high:
        raise BadValue(value, "must have its lower end first", f"write {show(value[::-1])}")
    return low, high


_DURATION_PAIR = {"type": "array", "items": DURATION_SCHEMA, "minItems": 2, "maxItems": 2}
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema(DURATION_SCHEMA)]
PositiveDuration = Annotated[Duration, BeforeValidator(_positive_duration)]
DurationRange = Annotated[
    tuple[float, float],
    BeforeValidator(_duration_range),
    WithJsonSchema({"anyOf": [DURATION_SCHEMA, _DURATION_PAIR]}),
]


# Text. The readers of data files call the public functions too, which raise BadValue.

_TEXT = TypeAdapter[str](StrictStr)


def text(value: Any) -> str:
    return _checked(_TEXT, value)


def filled(value: Any) -> str:
    if not (found := text(value)):
        raise BadValue(value, "must not be empty", "give it a value, or leave the key out")
    return found


def _stripped_line(value: Any) -> str:
    if CONTROL_CHARACTER.search(found := text(value)):
        cause = "must not hold a line break (CR or LF) or other control character"
        raise BadValue(value, cause, "remove that character")
    return found.strip()


def line(value: Any) -> str:
    """One line of text that is not empty, without the spaces round it."""
    return filled(_stripped_line(value))


def matching(pattern: str, cause: str, fix: str, *, variables: bool = True) -> Callable[[Any], str]:
    """A check that a line matches `pattern`. One with ${NAME} is checked once it is expanded."""

    def check(value: Any) -> str:
        found = line(value)
        if not (variables and VARIABLE.search(found)) and not re.fullmatch(pattern, found):
            raise BadValue(value, cause, fix)
        return found

    return check


_RESOURCE_NAME = (
    r"(?=.{1,63}$)[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?",
    "must be a SageMaker name: up to 63 letters, digits and inner hyphens",
    "give the name alone, not an ARN or a URL",
)
resource_name = matching(*_RESOURCE_NAME)
sent_name = matching(*_RESOURCE_NAME, variables=False)  # one that is sent just as it is
_method = matching(r"[A-Za-z]+", "must be an HTTP method", 'write it like "PUT"', variables=False)
_s3_uri = matching(r"(?:s3|https)://[^/]+/.*", "must be in S3", 'write it like "s3://bucket/key"')


def method(value: Any) -> str:
    return _method(value).upper()


def model_name(value: Any) -> str:
    name = line(value)
    if len(name) > limits.MODEL_NAME_CHARACTERS:
        cause = f"must have at most {limits.MODEL_NAME_CHARACTERS:,} characters"
        raise BadValue(value, cause, "use the model's path below the endpoint's S3 prefix")
    return name


def _address(value: Any) -> str:
    address = line(value)
    if VARIABLE.search(address):
        return address
    fix = 'write it like "https://host:8443", with any @, / or # in a password percent-encoded'
    try:
        parts = urlsplit(address)
        host = (parts.hostname or "").encode("idna").decode()
        valid = parts.port != 0 and re.fullmatch(r"[\w.:%{}-]+", host)
    except ValueError:
        valid = None
    if not valid or parts.scheme not in ("http", "https"):
        raise BadValue(value, "must be an http:// or https:// address with a valid host", fix)
    if "{" in host:
        raise BadValue(value, "must not have {model} in its host", "put {model} in the path")
    return address


def _proxy(value: Any) -> str:
    bare = "://" not in line(value) and not VARIABLE.search(value)
    return _address(f"http://{value.strip()}" if bare else value)


def _path(value: Any, info: ValidationInfo) -> str:
    """An absolute path. A table made alone has no base folder yet, and keeps it as written."""
    path = filled(value)
    if CONTROL_CHARACTER.search(path) or "\t" in path:
        fix = "use forward slashes or 'single quotes': in double quotes, \\n and \\t are escapes"
        raise BadValue(value, "must not hold a line break (CR or LF) or control character", fix)
    base_dir = info.context["base_dir"] if info.context else Path.cwd()
    if base_dir is None or VARIABLE.match(path):
        return path
    # Unlike Path.expanduser, this leaves alone a name like "~draft.json".
    return str(base_dir / os.path.expanduser(path))  # noqa: PTH111


def _trace_source(value: Any, info: ValidationInfo) -> str:
    if not (isinstance(value, str) and re.match(r"\s*[A-Za-z0-9]{2,}://", value)):
        return _path(value, info)
    if not re.fullmatch(rf"{S3}[^/\s]+(/.*)?", address := line(value)):
        fix = 'download it, or write it like "s3://bucket/prefix/"'
        raise BadValue(value, "must be a path on this machine, or in S3", fix)
    return address


def _hook(value: Any, info: ValidationInfo) -> str:
    """Where a hook is. The path of a file is made absolute, as any other is."""
    if callable(value):
        fix = "give the function to run() itself, as in run(spec, scenario=talk)"
        raise BadValue(value, "must be text that names a function", fix)
    place, _, function = line(value).rpartition(":")
    is_file = place.endswith(".py")
    if not (function.isidentifier() and (is_file or all(map(str.isidentifier, place.split("."))))):
        fix = 'write it like "hooks.py:check", or "package.module:check"'
        raise BadValue(value, "must name a file or a module, and a function in it", fix)
    return f"{_path(place, info) if is_file else place}:{function}"


def _setting(value: Any) -> str:
    """The text of a header or an environment variable, which may be a bare number or flag."""
    return show(value) if isinstance(value, int | float) and abs(value) < 1e30 else text(value)


_SETTING_SCHEMA = WithJsonSchema({"type": ["string", "number", "boolean"]})
FilledText = Annotated[str, BeforeValidator(filled)]
OneLine = Annotated[str, BeforeValidator(line)]
ResourceName = Annotated[str, BeforeValidator(resource_name)]
S3Uri = Annotated[str, BeforeValidator(_s3_uri)]
ModelName = Annotated[str, BeforeValidator(model_name)]
HttpAddress = Annotated[str, BeforeValidator(_address)]
ProxyAddress = Annotated[str, BeforeValidator(_proxy)]
FilePath = Annotated[str, BeforeValidator(_path)]
TraceSource = Annotated[str, BeforeValidator(_trace_source)]
HookName = Annotated[str, BeforeValidator(_hook)]
RuleText = Annotated[str, BeforeValidator(lambda value: parse_rule(line(value)).text)]
VariableValue = Annotated[str, BeforeValidator(_setting), _SETTING_SCHEMA]
HeaderValue = Annotated[
    str, BeforeValidator(lambda value: _stripped_line(_setting(value))), _SETTING_SCHEMA
]


# Bodies.


def _body(value: Any) -> str | bytes:
    if not isinstance(value, dict):
        return value if isinstance(value, bytes) else text(value)
    if value.keys() != {"base64"}:
        fix = 'use json for a JSON body, or write bytes as { base64 = "/wA=" }'
        raise BadValue(value, "must be text or bytes", fix)
    try:
        return base64.b64decode("".join(text(value["base64"]).split()), validate=True)
    except ValueError:
        fix = 'use the standard alphabet, with padding, as in { base64 = "/wA=" }'
        raise BadValue(value, "must hold valid base64", fix) from None


def written_body(value: Any) -> Any:
    """Bytes as a spec file writes them. Any other value is returned as it is."""
    return {"base64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value


def _body_size(value: Any) -> int:
    if (size := parse_size(value)) > limits.TOTAL_BODY_BYTES:
        cause = f"must be at most {limits.TOTAL_BODY_BYTES:,} bytes"
        raise BadValue(value, cause, "send a smaller body")
    return size


def plain_json(value: Any) -> Any:
    try:
        plain = json.loads(json.dumps(value, allow_nan=False, default=lambda day: day.isoformat()))
        # The result holds the masked spec, and must not fail to save after the load.
        orjson.dumps(Secrets().mask(plain))
        return plain
    except (ValueError, AttributeError, TypeError):
        fix = "to send nan, inf, bytes or an integer of over 64 bits, use body or file"
        raise BadValue(value, "must hold only what JSON can", fix) from None


_BASE64_SCHEMA = {
    "type": "object",
    "properties": {"base64": {"type": "string", "description": "The bytes, in base64."}},
    "required": ["base64"],
    "additionalProperties": False,
}
TextOrBytes = Annotated[
    str | bytes,
    PlainValidator(_body),
    PlainSerializer(written_body),
    WithJsonSchema({"anyOf": [{"type": "string"}, _BASE64_SCHEMA]}),
]
BodySize = Annotated[int, BeforeValidator(_body_size), WithJsonSchema(SIZE_SCHEMA)]
AnyJson = Annotated[Any, BeforeValidator(plain_json)]


# AWS's own settings, whose names and values `checks` holds to botocore's model.


def _aws_value(value: Any, name: str = "") -> Any:
    """The value with None as absent, 60.0 as 60, and a container's variables as text."""
    if isinstance(value, list):
        return [_aws_value(item) for item in value]
    if not isinstance(value, dict):
        return int_if_whole(value)
    given = {key: item for key, item in value.items() if item is not None}
    if name == "Environment":
        return {key: _setting(item) for key, item in given.items()}
    return {key: _aws_value(item, key) for key, item in given.items()}


AwsSettings = Annotated[dict[str, AnyJson], BeforeValidator(_aws_value)]


# Lists.


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


OneOrMore = Annotated[
    list[_T],
    BeforeValidator(listed),
    _schema_from(lambda several: {"anyOf": [dict(several["items"]), several]}),
]
