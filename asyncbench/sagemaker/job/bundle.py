"""Packs what a job needs: this package, its dependencies' names, and the files a command names."""

import importlib.metadata
import importlib.resources
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asyncbench.core.errors import StartError, as_unicode
from asyncbench.hooks.sources import find_code
from asyncbench.spec.loading import read_spec_data
from asyncbench.spec.overrides import parse_value
from asyncbench.spec.paths import S3, find_files
from asyncbench.spec.problems import refusal
from asyncbench.spec.secrets import VARIABLE
from asyncbench.spec.sections import OWN_ROUTING
from asyncbench.spec.validation import names_file

_FILE_FLAGS = ("--payload", "--invoke-args")
_BUILT_SUFFIXES = (".pyc", ".so", ".pyd")
_WRITING_FLAGS = ("--out", "--output", "--csv", "--html")


def package_zip() -> bytes:
    """The plain build, since compiled modules suit only this Python and this kind of machine."""
    package = Path(str(importlib.resources.files("asyncbench"))).resolve()
    files = (path for path in _files_under(package) if path.suffix not in _BUILT_SUFFIXES)
    return _zipped(files, package.parent)


def requirements() -> str:
    try:
        declared = importlib.metadata.requires("asyncbench") or []
    except importlib.metadata.PackageNotFoundError:
        raise StartError(
            "asyncbench is not installed, so its dependencies are unknown. Run pip install on its "
            "folder or wheel first."
        ) from None
    return "".join(f"{line}\n" for line in declared if "extra ==" not in line)


@dataclass
class JobBundle:
    """A command and its files, which keep their places relative to the working folder."""

    command: list[str] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # which its specs read from the environment
    deploys: bool = False  # whether the command creates endpoints
    _spec_folders: set[Path] = field(default_factory=set)

    @classmethod
    def of(cls, command: Sequence[str], paths: Iterable[str] = ()) -> "JobBundle":
        """Bundles a command. `paths` are its positional arguments that name files or folders."""
        bundle = cls()
        named = set(paths)
        words = [part for word in command for part in _split_flag(word)]
        bundle._spec_folders = {_absolute(path).parent for path in named if _is_spec(path)}
        for flag, word in zip(["", *words], words, strict=False):
            if flag in _FILE_FLAGS:
                word = bundle._add_files(flag, word)
            elif flag in ("--set", "--vary"):
                bundle._add_override(word, several=flag == "--vary")
            elif flag in _WRITING_FLAGS:
                # Only what is written below the working folder comes back.
                outside = Path(word).anchor or ".." in Path(word).parts
                word = Path(word).name if outside else Path(word).as_posix()
            elif word in named:
                word = bundle._add_argument(word)
            bundle.command.append(word)
        return bundle

    @property
    def root(self) -> Path:
        return Path(os.path.commonpath([Path.cwd(), *(path.parent for path in self.files)]))

    @property
    def folder(self) -> str:
        return Path.cwd().relative_to(self.root).as_posix()

    def zipped(self) -> bytes:
        return _zipped(self.files, self.root)

    def _add_argument(self, word: str) -> str:
        path = _absolute(word)
        if path.is_dir():
            self.files.update(_files_under(path))
            return _relative(path)
        relative = self._add_files("", word)
        if _is_spec(word):
            self._add_spec(path)
        return relative

    def _add_files(self, key: str, pattern: str) -> str:
        found = find_files(key, str(_absolute(pattern)), folders=key.endswith("replay"))
        self.files.update(map(_absolute, found))
        return _relative(_absolute(pattern))

    def _add_spec(self, path: Path) -> None:
        for key, value in _leaves(read_spec_data(path)):
            self.variables.update(VARIABLE.findall(value) if _reads_variables(key) else ())
            if names_file(key) and not VARIABLE.search(value):
                self._add_relative(key, path.parent, value)
            elif key.startswith("hooks."):
                self._add_hook(key, path.parent, value)

    def _add_override(self, word: str, *, several: bool) -> None:
        key, _, text = word.partition("=")
        is_hook = (key := key.strip()).startswith("hooks.")
        if not (is_hook or names_file(key)):
            return
        values = [str(parse_value(each)) for each in (text.split(",") if several else [text])]
        for value in values:
            for folder in self._spec_folders or [Path.cwd()]:
                (self._add_hook if is_hook else self._add_relative)(key, folder, value)

    def _add_hook(self, key: str, folder: Path, reference: str) -> None:
        if (place := reference.strip().rpartition(":")[0]).endswith(".py"):
            self._add_relative(key, folder, place)
        if place:
            code = find_code(key, reference.strip(), folder)
            self.files.update(_absolute(Path(code.folder, file)) for file in code.sources)

    def _add_relative(self, key: str, folder: Path, pattern: str) -> None:
        if pattern.startswith(S3):  # the job reads it there
            return
        if Path(pattern).anchor or pattern.startswith("~/"):
            cause = f"is {pattern}, an absolute path, which a job will not have"
            raise refusal(key, cause, "write it relative to the spec file")
        self._add_files(key, str(folder / pattern))


def _is_spec(word: str) -> bool:
    return Path(word).is_file() and Path(word).suffix not in (".json", ".jsonl")


def _split_flag(word: str) -> list[str]:
    flag, equals, value = word.partition("=")
    known = flag in (*_FILE_FLAGS, *_WRITING_FLAGS, "--set", "--vary")
    return [flag, value] if equals and known else [word]


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key)
    elif isinstance(value, str):
        yield key, value


def _reads_variables(key: str) -> bool:
    is_routing = key in (f"request.{name}" for name in OWN_ROUTING)
    parts = set(key.split("."))
    return is_routing or not parts.isdisjoint(("target", "deploy", "headers", "scrape"))


def _absolute(path: str | Path) -> Path:
    # Not resolve(), which would follow links and so move a file away from where it is named.
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def _relative(path: Path) -> str:
    return Path(os.path.relpath(path)).as_posix()


def _files_under(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_file())


def _zipped(files: Iterable[Path], root: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(files):
            name = path.relative_to(root).as_posix()
            if as_unicode(name) != name:
                cause = "is not a UTF-8 name, so it cannot be packed for a job"
                raise refusal(as_unicode(name), cause, "rename it")
            archive.write(path, name)
    return content.getvalue()
