"""Numbers as people read them, and escaping that keeps text from users and servers as text."""

import re
from datetime import UTC, datetime
from decimal import Decimal

NONE = "-"
_NAME_CHARACTERS = 80
_EXPONENT_FROM = 1e9
# Controls, line and direction changes, and what neither UTF-8 nor XML can hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word means nothing to Markdown. ":" and "." matter where they make a link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def number(value: float | None) -> str:
    """A number to about three significant digits, with no exponent."""
    return NONE if value is None else f"{value:,.{decimals(value)}f}"


def load_figure(load: float) -> str:
    """A rate or a number of users, with no decimals if it is whole."""
    return f"{load:,.0f}" if load == int(load) else number(load)


def decimals(value: float) -> int:
    """How many decimal places `number` shows."""
    size = abs(value)
    if size >= 99.95 or not size:
        return 0
    return 1 if size >= 9.995 else 2 if size >= 0.1 else 3


def amount(value: float | None) -> str:
    """A figure in a unit of the user's own, which may be tiny, huge or a count."""
    if value is None:
        return NONE
    if abs(value) >= _EXPONENT_FROM:
        return f"{value:.3g}".replace("e+0", "e").replace("e+", "e")
    if value == int(value):
        return f"{value:,.0f}"
    return number(value) if abs(value) >= 0.1 else f"{Decimal(f'{value:.3g}'):f}"


def percent(fraction: float) -> str:
    """A fraction as a percentage to three digits. It is never rounded to 0% or 100%."""
    if 0 < fraction < 0.0001:
        return "<0.01%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction * 100:.3g}%"


def dollars(cost: float | None) -> str:
    if cost is None:
        return NONE
    return f"${cost:.3f}".removesuffix("0") if cost < 10 else f"${cost:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), ("h", "min", "s"), strict=True)
    return " ".join(f"{size} {unit}" for size, unit in parts if size)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def between(low: int, high: int) -> str:
    """Such as "3 to 1,000", or one figure if they are equal."""
    return " to ".join(f"{end:,}" for end in dict.fromkeys((low, high)))


def moment(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def clipped(text: str, most: int = _NAME_CHARACTERS) -> str:
    return text if len(text) <= most else text[:most] + "..."


def printable(text: str) -> str:
    """One line that cannot steer a terminal: an escape character becomes the text `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def for_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def for_spreadsheet(text: str) -> str:
    """The text, with a leading apostrophe if a spreadsheet would take it for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
