"""Keeps the files that a planner has read, and what it made of them."""

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar, cast

from asyncbench.spec.paths import find_files, read_bytes

T = TypeVar("T")


class FileCache:
    """A pipe can be read only once, and a file may change while a sweep runs."""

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
        real_path = self.once(("real path", str(path)), lambda: os.path.realpath(path))
        return self.once(("bytes", real_path), lambda: read_bytes(key, path))
