"""The kinds of value in a spec. Each check says what it wants, and shows an example."""

import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import orjson
from pydantic import BeforeValidator, PlainSerializer, PlainValidator, ValidationInfo

from asyncbench.core import limits
from asyncbench.core.shapes import find_shape, shape_classes, shape_of
from asyncbench.spec.problems import BadValue, show, suggest
from asyncbench.spec.rules import parse_rule
from asyncbench.spec.secrets import VARIABLE
from asyncbench.spec.values import parse_duration, parse_size

if TYPE_CHECKING:
    from asyncbench.core.shapes.base import Shape

Check = Callable[[Any], Any]
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def number(low: float, high: float, fix: str, *, whole: bool = False, above: bool = False) -> Check:
    def check(value: Any) -> float:
        kind = "a whole number" if whole else "a number"
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise BadValue(value, f"must be {kind}", fix)
        if isinstance(value, float) and not (value.is_integer() if whole else math.isfinite(value)):
            raise BadValue(value, f"must be {kind}", fix)
        if value < low or (above and value == low):
            raise BadValue(
                value, f"must be above {low}" if above else f"must be {low} or more", fix
            )
        if value > high:
            raise BadValue(value, f"must be at most {high:,}", fix)
        return int(value) if whole else float(value)

    return check


def count(low: int, high: int, example: int) -> Check:
    return number(low, high, f"write a whole number, such as {example}", whole=True)


def shaped(figure: Check) -> Check:
    """A load in any of the shapes, each of whose figures passes `figure`."""

    def check(value: Any) -> Any:
        if not (shape := find_shape(value)):
            fix = f"write {', or '.join(each.example for each in shape_classes())}"
            raise BadValue(value, "must be one value or a pair", fix)
        try:
            return shape.check(value, figure)
        except BadValue as error:
            if error.value is value:
                raise
            raise BadValue(value, f"each figure {error.cause}", error.fix) from None

    return check


def checked_shape(value: Any) -> "Shape":
    """The shape of a `rate` or `users` that has not been checked yet. Raises BadValue."""
    return shape_of(shaped(_rate)(value))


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


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def choice(*choices: str | int) -> Check:
    def check(value: Any) -> Any:
        if isinstance(value, bool) or value not in choices:
            word = value if isinstance(value, str) else ""
            cause = f"must be one of {', '.join(map(show, choices))}"
            raise BadValue(value, cause, suggest(word, map(show, choices)))
        return choices[choices.index(value)]

    return check


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadValue(value, "must be true or false", "write it in lower case, without quotes")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadValue(value, "must be text", "put it in quotes")
    return value


def filled(value: Any) -> str:
    if not text(value):
        raise BadValue(value, "must not be empty", "give it a value, or leave the key out")
    return str(value)


def _one_line(value: Any) -> str:
    if CONTROL_CHARACTER.search(text(value)):
        cause = "must not hold a line break (CR or LF) or other control character"
        raise BadValue(value, cause, "remove that character")
    return str(value)


def line(value: Any) -> str:
    return filled(_one_line(value).strip())


def matching(pattern: str, cause: str, fix: str, *, variables: bool = True) -> Check:
    """Text that holds ${NAME} is checked again once it has been expanded."""

    def check(value: Any) -> str:
        found = line(value)
        if not (variables and VARIABLE.search(found)) and not re.fullmatch(pattern, found):
            raise BadValue(value, cause, fix)
        return found

    return check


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
    if CONTROL_CHARACTER.search(text(value)) or "\t" in value:
        fix = "use forward slashes or 'single quotes': in double quotes, \\n and \\t are escapes"
        raise BadValue(value, "must not hold a line break (CR or LF) or control character", fix)
    if VARIABLE.match(filled(value)):
        return str(value)
    base_dir = info.context["base_dir"] if info.context else Path.cwd()
    # Unlike Path.expanduser, this leaves alone a name like "~draft.json".
    return str(base_dir / os.path.expanduser(value))  # noqa: PTH111


def _span(value: Any) -> float:
    if (seconds := parse_duration(value)) < 1e-6:
        raise BadValue(value, "must be above 0", 'write a duration, such as "30s"')
    return seconds


def _body_size(value: Any) -> int:
    if (size := parse_size(value)) > limits.TOTAL_BODY_BYTES:
        cause = f"must be at most {limits.TOTAL_BODY_BYTES:,} bytes"
        raise BadValue(value, cause, "send a smaller body")
    return size


def _json(value: Any) -> Any:
    try:
        plain = json.loads(json.dumps(value, allow_nan=False, default=lambda day: day.isoformat()))
        orjson.dumps(plain)  # the result holds the spec, and must not fail to save after the load
        return plain
    except (ValueError, AttributeError, TypeError):
        fix = "to send nan, inf, bytes or an integer of over 64 bits, use file"
        raise BadValue(value, "must hold only what JSON can", fix) from None


def _rule(value: Any) -> str:
    return parse_rule(line(value)).text


def _setting(value: Any) -> str:
    """Headers and environment variables are text, but people write numbers and flags bare."""
    return show(value) if isinstance(value, int | float) and abs(value) < 1e30 else text(value)


def processes(value: Any) -> Any:
    fix = 'write a whole number, or "auto" for one to each core'
    return value if value == "auto" else number(1, limits.PROCESSES, fix, whole=True)(value)


_rate = number(0, limits.RATE, "set requests per second, such as rate = 50")
_users = number(0, limits.USERS, "set a number of users, such as users = 20", whole=True)
resource_name = matching(
    r"(?=.{1,63}$)[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?",
    "must be a SageMaker name: up to 63 letters, digits and inner hyphens",
    "give the name alone, not an ARN or a URL",
)
_s3_uri = matching(r"(?:s3|https)://[^/]+/.*", "must be in S3", 'write it like "s3://bucket/key"')

# A shape's value may be of any type, so pydantic must not hold it to the declared ones.
_AS_IT_IS = PlainSerializer(lambda value: value)

Flag = Annotated[bool, BeforeValidator(flag)]
Text = Annotated[str, BeforeValidator(text)]
FilledText = Annotated[str, BeforeValidator(filled)]
Line = Annotated[str, BeforeValidator(line)]
Setting = Annotated[str, BeforeValidator(_setting)]
HeaderValue = Annotated[str, BeforeValidator(lambda value: _one_line(_setting(value)).strip())]
Json = Annotated[Any, BeforeValidator(_json)]
FilePath = Annotated[str, BeforeValidator(_path)]
Address = Annotated[str, BeforeValidator(_address)]
Proxy = Annotated[str, BeforeValidator(_proxy)]
ResourceName = Annotated[str, BeforeValidator(resource_name)]
S3Uri = Annotated[str, BeforeValidator(_s3_uri)]
ModelName = Annotated[str, BeforeValidator(model_name)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Span = Annotated[float, BeforeValidator(_span)]
DurationRange = Annotated[tuple[float, float], BeforeValidator(_duration_range)]
BodySize = Annotated[int, BeforeValidator(_body_size)]
Rate = Annotated[float | tuple[float, float], PlainValidator(shaped(_rate)), _AS_IT_IS]
Users = Annotated[int | tuple[int, int], PlainValidator(shaped(_users)), _AS_IT_IS]
SteadyRate = Annotated[float, BeforeValidator(_rate)]
SteadyUsers = Annotated[int, BeforeValidator(_users)]
Count = Annotated[int, BeforeValidator(count(1, limits.REQUESTS, 100))]
CountFromZero = Annotated[int, BeforeValidator(count(0, limits.REQUESTS, 100))]
Weight = Annotated[float, BeforeValidator(number(0, limits.WEIGHT, "write a number, such as 3"))]
Factor = Annotated[
    float, BeforeValidator(number(0, 10**9, "write a number, such as 2", above=True))
]
Fraction = Annotated[float, BeforeValidator(number(0, 1, "write a fraction, such as 0.9"))]
Rules = Annotated[list[Annotated[str, BeforeValidator(_rule)]], BeforeValidator(listed)]
