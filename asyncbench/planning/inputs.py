"""Reads each file once for all of a planner's plans, and gathers what one plan takes from them."""

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar, cast

from asyncbench.core import limits
from asyncbench.core.bodies.base import Sliceable
from asyncbench.core.errors import Note
from asyncbench.planning.spool import spooled
from asyncbench.spec.fields import model_name, resource_name
from asyncbench.spec.paths import SizeCheck, find_files, read_bytes
from asyncbench.spec.problems import BadValue, refusal
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import SendAs

T = TypeVar("T")


class FileCache:
    """Keeps files and what was made of them: a pipe can be read only once, and files change."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def once(self, identity: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned the first time that this identity was asked for."""
        if identity not in self._kept:
            self._kept[identity] = make()
        return cast("T", self._kept[identity])

    def find(self, key: str, pattern: str) -> tuple[list[Path], int]:
        """The files that a pattern matches, and their total size."""
        paths = self.once(("paths", pattern), lambda: find_files(key, pattern))
        return paths, self.once(("size", pattern), lambda: sum(map(os.path.getsize, paths)))

    def read(self, key: str, path: str | Path) -> bytes:
        """The content of a file that is sent whole."""
        return self._content(path, lambda: read_bytes(key, path))[:]

    def keep(self, key: str, path: str | Path, check: SizeCheck) -> Sliceable:
        """The content of a file of rows. `check` is made only when the file is first read."""
        return self._content(path, lambda: spooled(read_bytes(key, path, check=check)))

    def _content(self, path: str | Path, read: Callable[[], Sliceable]) -> Sliceable:
        real_path = self.once(("real path", str(path)), lambda: os.path.realpath(path))
        return self.once(("content", real_path), read)


class PlanInputs:
    """The models, secrets and warnings of one plan. Models are numbered as they are named."""

    def __init__(self, cache: FileCache, send_as: SendAs) -> None:
        self.cache, self._send_as = cache, send_as
        self.are_components = send_as == "inference_component"
        self.models: dict[str, int] = {}
        self.secrets = Secrets()
        self.warnings: list[Note] = []

    def checked_name(self, name: str) -> str:
        """The name as it is sent. Raises BadValue."""
        return resource_name(name) if self.are_components else model_name(name)

    def model_number(self, name: str) -> int:
        """The model's number, new or not. Raises BadValue for a name that cannot be sent."""
        if name not in self.models:
            name = self.checked_name(name)
        number = self.models.setdefault(name, len(self.models))
        if number >= limits.MODELS:
            raise BadValue(name, f"is past the limit of {limits.MODELS:,} models", "use fewer")
        return number

    def load(
        self, key: str, identity: Hashable, read: Callable[["PlanInputs"], T]
    ) -> tuple[T, tuple[int, ...]]:
        """What `read` makes, once for all plans, and this plan's number for each of its models.

        `read` starts from empty inputs, so that its result suits any plan.
        """

        def read_alone() -> tuple[T, dict[str, int], Secrets, list[Note]]:
            own = PlanInputs(self.cache, self._send_as)
            return read(own), own.models, own.secrets, own.warnings

        made, names, secrets, warnings = self.cache.once(
            (identity, self.are_components), read_alone
        )
        self.warnings += warnings
        for secret in secrets.values():
            self.secrets.add(secret)
        numbers = tuple(self.models.setdefault(name, len(self.models)) for name in names)
        if len(self.models) > limits.MODELS:
            raise refusal(key, f"takes the models past the limit of {limits.MODELS:,}", "use fewer")
        return made, numbers
