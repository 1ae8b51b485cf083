"""Imports the hooks that a spec names."""

import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from asyncbench.core.plan import HookCode
from asyncbench.hooks.functions import HookFunctions, check_function
from asyncbench.spec.problems import Problems, printable, refusal, suggest

_OUR_FOLDER = str(Path(__file__).parent)


class _BesideHooks(SourceLoader):
    """Imports the modules beside a run's hooks, after all others: one may be called `random.py`.

    Those that came with the plan are read from it, since a node of a cluster lacks their files.
    """

    def __init__(self) -> None:
        self._folders: list[str] = []
        self._sources: dict[str, tuple[str, bytes]] = {}  # by path below a folder: its whole path
        self._imported: set[str] = set()

    def start_afresh(self, codes: Collection[HookCode]) -> None:
        """Forgets what earlier runs imported, so that no code or state of theirs is left."""
        for name in [name for name in sys.modules if name.partition(".")[0] in self._imported]:
            del sys.modules[name]
        self._imported.clear()
        self._folders = [code.folder for code in codes]
        self._sources = {
            file: (str(Path(code.folder, file)), source)
            for code in codes
            for file, source in code.sources.items()
        }
        invalidate_caches()
        if self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        if self.get_filename(name):
            found = spec_from_loader(name, self)
        elif any(file.startswith(f"{stem}/") for file in self._sources):  # it has no __init__.py
            found = ModuleSpec(name, None, is_package=True)
            found.submodule_search_locations = [str(Path(each, stem)) for each in self._folders]
        else:
            found = None if path else PathFinder.find_spec(name, self._folders)
        if found and not path:
            self._imported.add(name)
        return found

    def get_filename(self, fullname: str) -> str:
        stem = fullname.replace(".", "/")
        files = (f"{stem}/__init__.py", f"{stem}.py")
        return next((self._sources[file][0] for file in files if file in self._sources), "")

    def get_data(self, path: str) -> bytes:
        return dict(self._sources.values())[path]


_BESIDE_HOOKS = _BesideHooks()


def load_hooks(codes: Mapping[str, HookCode]) -> HookFunctions:
    """Runs the hooks' files anew, each once, and returns their functions. Raises SpecError."""
    if codes:
        _BESIDE_HOOKS.start_afresh(codes.values())
    problems, run_file, functions = Problems(), cache(_run_file), {}
    for hook, code in codes.items():
        with problems.gathering():
            functions[hook] = _load(hook, code, run_file)
    problems.raise_any()
    return functions


def _load(
    hook: str, code: HookCode, run_file: Callable[[str, bytes], ModuleType]
) -> Callable[[Any], Any]:
    key, place = f"hooks.{hook}", printable(Path(code.file).name if code.file else code.module)
    try:
        if code.file:
            module = run_file(code.file, code.sources[Path(code.file).name])
        else:
            module = import_module(code.module)
    except (Exception, SystemExit) as error:
        cause = printable(f"{_where(error)}{type(error).__name__}: {str(error)[:500]}")
        raise refusal(
            key, f"names {place}, which cannot be imported ({cause})", _fix(error)
        ) from error
    function = getattr(module, code.function, None)
    if not callable(function):
        own = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        fix = suggest(code.function, own) if own else "define it at the top level of that file"
        raise refusal(key, f"names {code.function}, but {place} has no such function", fix)
    check_function(key, hook, function)
    return function  # type: ignore[no-any-return]


def _run_file(file: str, source: bytes) -> ModuleType:
    # Under its own name, a `json.py` would take the place of another module.
    module = ModuleType(f"asyncbench_hooks_{Path(file).stem}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The error's frames, without ours and those of Python's importer."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (_OUR_FOLDER, "<frozen", str(Path(traceback.__file__).with_name("importlib")))
    return [frame for frame in frames if not frame.filename.startswith(ours)]


def _where(error: BaseException) -> str:
    if isinstance(error, SyntaxError):  # its message has the file and the line
        return ""
    frames = _users_frames(error)
    beside = [
        each for each in frames if Path(each.filename).parent == Path(frames[0].filename).parent
    ]
    return f"{Path(beside[-1].filename).name}, line {beside[-1].lineno}: " if beside else ""


def _fix(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"install {error.name} wherever the load is sent from, or put it beside the hook"
    if "relative import" in str(error):
        return "import a module that is beside the hook by its plain name, as in `import helper`"
    if "null bytes" in str(error) or "can't decode" in str(error):
        return "save the file as UTF-8"
    return "correct that line"
