"""Expands ${NAME} in [target], [deploy] and headers."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from asyncbench.spec.fields import CONTROL_CHARACTER
from asyncbench.spec.problems import Problems, refusal
from asyncbench.spec.secrets import VARIABLE, Secrets
from asyncbench.spec.sections import SpecTable
from asyncbench.spec.validation import explain

Table = TypeVar("Table", bound=SpecTable)

_STAND_IN = "simulated"
_URL_STAND_IN = "http://127.0.0.1"


class Environment:
    """A simulated run needs no real values, so there an unset variable gets a stand-in."""

    def __init__(self, *, simulated: bool = False, secrets: Secrets | None = None) -> None:
        self._simulated = simulated
        self._secrets = secrets or Secrets()

    def header(self, key: str, text: str) -> str:
        value = self._expand(key, text)
        if CONTROL_CHARACTER.search(value):
            message = f"gets a line break (CR or LF) or control character from {_names(text)}"
            raise refusal(key, message, "remove it from the variable")
        for name in VARIABLE.findall(text):
            self._secrets.add(os.environ.get(name, ""))
        return value.strip()

    def section(self, table: str, section: Table, base_dir: Path) -> Table:
        """The section with its variables expanded, and checked again."""
        written = section.model_dump(exclude_none=True)
        if not VARIABLE.search(str(written)):
            return section
        problems = Problems()
        data = {}
        for key, value in written.items():
            with problems.gathering():
                data[key] = self._value(f"{table}.{key}", value)
        self._secrets.mask(data, table)
        try:
            section = section.model_validate(data, context={"base_dir": base_dir})
        except ValidationError as failure:
            for error in failure.errors():
                problem = explain(type(section), error)
                source = _names(str(written[str(error["loc"][0])]))
                message = f"{problem.message} (after expanding {source})"
                problems.add(f"{table}.{problem.key}", message, problem.fix)
        problems.raise_any()
        return section

    def _value(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._expand(f"{key}.{name}", item) for name, item in value.items()}
        if not isinstance(value, str):
            return value
        if self._simulated and any(not os.environ.get(name) for name in VARIABLE.findall(value)):
            return self._stand_in(key, value)
        return self._expand(key, value)

    def _stand_in(self, key: str, text: str) -> str | None:
        """What routes the request stays, and the rest is left out, as the simulator ignores it."""
        if key == "target.url":
            path = re.sub(r"^(?:\w+://)?[^/?]*", "", text)
            return _URL_STAND_IN + self._expand(key, path)
        return _STAND_IN if key == "target.endpoint" else None

    def _expand(self, key: str, text: str) -> str:
        unset = [name for name in VARIABLE.findall(text) if name not in os.environ]
        if unset and not self._simulated:
            names = " and ".join(dict.fromkeys(unset))
            message = f"needs the environment variable {names}, which is not set"
            raise refusal(key, message, f"export {unset[0]}=... before the run")
        return VARIABLE.sub(lambda match: os.environ.get(match[1], _STAND_IN), text)


def _names(text: str) -> str:
    return " and ".join(f"${{{name}}}" for name in VARIABLE.findall(text))
