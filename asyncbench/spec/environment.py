"""Expands ${NAME} in [target], [deploy], report.scrape, and a request's headers and routing."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asyncbench.spec.fields import CONTROL_CHARACTER, resource_name
from asyncbench.spec.problems import BadValue, Problems, refusal, show
from asyncbench.spec.secrets import VARIABLE, Secrets
from asyncbench.spec.sections import SpecRoot
from asyncbench.spec.validation import TableT, explain

_PLACEHOLDER = "simulated"
_URL_PLACEHOLDER = "http://127.0.0.1"


class Environment:
    """Expands variables. In a simulated run, one that is not set gets a placeholder."""

    def __init__(self, *, simulated: bool = False, secrets: Secrets | None = None) -> None:
        self._simulated = simulated
        self._secrets = secrets or Secrets()

    def header(self, key: str, text: str) -> str:
        """A header's value, expanded. What the variables hold is remembered as secret."""
        value = self._expand(key, text)
        if CONTROL_CHARACTER.search(value):
            message = f"gets a line break (CR or LF) or control character from {_names(text)}"
            raise refusal(key, message, "remove it from the variable")
        for name in VARIABLE.findall(text):
            self._secrets.add(os.environ.get(name, ""))
        return value.strip()

    def resource(self, key: str, text: str | None) -> str | None:
        """The name of an endpoint, a variant or a component, expanded and checked again."""
        if text is None:
            return None
        try:
            return resource_name(self._expand(key, text))
        except BadValue as error:
            cause = f"is {show(error.value)}, but {error.cause} (after expanding {_names(text)})"
            raise refusal(key, cause, error.fix) from None

    def section(self, table: str, section: TableT, base_dir: Path) -> TableT:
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
                problem = explain(SpecRoot, (table, *error["loc"]), error)
                source = _names(str(written[str(error["loc"][0])]))
                message = f"{problem.message} (after expanding {source})"
                problems.add(problem.key, message, problem.fix)
        problems.raise_any()
        return section

    def _value(self, key: str, value: Any) -> Any:
        if not isinstance(value, str):
            return self._nested(key, value)
        if self._simulated and any(not os.environ.get(name) for name in VARIABLE.findall(value)):
            return self._placeholder(key, value)
        return self._expand(key, value)

    def _nested(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._nested(f"{key}.{name}", item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._nested(f"{key}.{index}", item) for index, item in enumerate(value)]
        return self._expand(key, value) if isinstance(value, str) else value

    def _placeholder(self, key: str, text: str) -> str | None:
        """A value for a key with an unset variable, or None if the simulator ignores that key."""
        if key == "target.url":
            path = re.sub(r"^(?:\w+://)?[^/?]*", "", text)
            return _URL_PLACEHOLDER + self._expand(key, path)
        return _PLACEHOLDER if key == "target.endpoint" else None

    def _expand(self, key: str, text: str) -> str:
        unset = [name for name in VARIABLE.findall(text) if name not in os.environ]
        if unset and not self._simulated:
            names = " and ".join(dict.fromkeys(unset))
            message = f"needs the environment variable {names}, which is not set"
            raise refusal(key, message, f"export {unset[0]}=... before the run")
        return VARIABLE.sub(lambda match: os.environ.get(match[1], _PLACEHOLDER), text)


def _names(text: str) -> str:
    return " and ".join(f"${{{name}}}" for name in VARIABLE.findall(text))
