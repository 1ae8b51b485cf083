"""Checks the tags and the values that hooks give."""

from asyncbench.core import limits
from asyncbench.core.call import CallDetails


def add_tag(details: CallDetails, key: str, value: object) -> None:
    if details.tags is None:
        details.tags = {}
    details.tags[_name("A tag's key", key)] = str(value)


def checked_value(name: str, value: float) -> tuple[str, float]:
    """A metric's name and value. Raises TypeError or ValueError."""
    _name("A metric's name", name)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"The value of {name} must be a number, not {value!r}") from None
    if not 0 <= number <= limits.METRIC_VALUE:
        raise ValueError(
            f"The value of {name} must be from 0 to {limits.METRIC_VALUE:,}, not {number}. "
            "Scale it, or record its negative"
        )
    return name, number


def _name(what: str, name: object) -> str:
    if not (isinstance(name, str) and name.strip()):
        raise TypeError(f"{what} must be text that is not empty, not {name!r}")
    return name
