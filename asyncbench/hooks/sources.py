"""Finds the code of a hook that a spec names, without running any of it."""

import ast
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from asyncbench.core import limits
from asyncbench.core.plan import HookCode
from asyncbench.spec.paths import read_bytes


def find_code(key: str, reference: str, base_dir: Path) -> HookCode:
    """The code of "file.py:function" or "module:function". Raises SpecError."""
    place, _, function = reference.rpartition(":")
    if place.endswith(".py"):
        path = base_dir / place
        sources = _with_imports(key, path.parent, [path.name])
        return HookCode(path.stem, function, str(path.parent), str(path), sources)
    if files := list(_files_of(base_dir, place)):
        return HookCode(place, function, str(base_dir), None, _with_imports(key, base_dir, files))
    return HookCode(place, function, str(_import_root(place) or base_dir))


def _import_root(module: str) -> Path | None:
    """The folder that a module is imported from. A worker's own path leaves out the script's."""
    found = PathFinder.find_spec(module.partition(".")[0])
    if not (found and found.origin):
        return None
    return Path(found.origin).parents[1 if found.submodule_search_locations else 0]


def _with_imports(key: str, folder: Path, files: list[str]) -> dict[str, bytes]:
    """These files, and those below the folder that they import, for a cluster or a job."""
    sources: dict[str, bytes] = {}
    while files:
        if (file := files.pop()) not in sources:
            sources[file] = read_bytes(key, folder / file, limits.SPEC_BYTES)
            for module in _imported(sources[file], package=file.split("/")[:-1]):
                files += _files_of(folder, module)
    return sources


def _imported(source: bytes, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # loading it says where
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            parts = [*start, *filter(None, [node.module])]
            yield from (".".join([*parts, each.name]) for each in node.names)


def _files_of(folder: Path, module: str) -> Iterator[str]:
    """The files below the folder that importing a module would run."""
    parts = module.split(".")
    if parts[0] == "asyncbench":
        return
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        yield from (
            file for file in (f"{stem}.py", f"{stem}/__init__.py") if (folder / file).is_file()
        )
