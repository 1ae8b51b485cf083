"""Finds and checks a run's hooks, from its spec and from the arguments of its call."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from asyncbench.core.errors import argument
from asyncbench.core.plan import HookCode
from asyncbench.hooks.functions import HookFunctions, describe
from asyncbench.hooks.loading import load_hooks
from asyncbench.hooks.sources import find_code
from asyncbench.planning.inputs import FileCache
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, printable


@dataclass
class FoundHooks:
    """The hooks of one plan, by their names."""

    descriptions: dict[str, str] = field(default_factory=dict)
    code: dict[str, HookCode] = field(default_factory=dict)  # of those from the spec

    def __contains__(self, hook: str) -> bool:
        return hook in self.descriptions


def find_hooks(
    spec: Spec, functions: HookFunctions, cache: FileCache, problems: Problems, *, imports: bool
) -> FoundHooks:
    """A function that is given takes the place of the spec's. Without `imports`, none is run."""
    found = FoundHooks({hook: printable(describe(each)) for hook, each in functions.items()})
    named = spec.hooks.model_dump(exclude_none=True) if spec.hooks else {}
    for hook, reference in named.items():
        if hook in functions:
            continue
        found.descriptions[hook] = printable(reference)
        with problems.gathering():
            find = partial(find_code, f"hooks.{hook}", reference, spec.base_dir)
            found.code[hook] = cache.once(("hook", reference, spec.base_dir), find)
    _check_neighbours(found.code, problems)
    if imports:
        with problems.gathering():
            identity = ("hooks", repr(found.code))
            for hook, function in cache.once(identity, partial(load_hooks, found.code)).items():
                found.descriptions[hook] = printable(describe(function))
    _check_one_process(spec, functions, problems)
    return found


def check_own_send(spec: Spec, problems: Problems, *, simulated: bool) -> None:
    """Refuses what cannot go with `hooks.send`. A simulated run must call no real service."""
    clashes = {
        argument("simulate", True): simulated,
        "[deploy]": spec.deploy,
        "report.cloudwatch": spec.report.cloudwatch,
        "report.scaling": spec.report.scaling,
    }
    for other in (name for name, is_set in clashes.items() if is_set):
        message = f"takes the place of the target, so it cannot go with {other}"
        problems.add("hooks.send", message, "leave out one of the two")


def _check_neighbours(codes: dict[str, HookCode], problems: Problems) -> None:
    """One process can hold only one module of a name."""
    seen: dict[str, bytes] = {}
    for hook, code in codes.items():
        for file, source in code.sources.items():
            is_imported = not code.file or file != Path(code.file).name
            if is_imported and seen.setdefault(file, source) != source:
                message = f"imports a {printable(file)}, and another hook a different one"
                problems.add(f"hooks.{hook}", message, "rename one of the two")


def _check_one_process(spec: Spec, functions: HookFunctions, problems: Problems) -> None:
    if not (hook := next(iter(functions), None)):
        return
    cause = f"but the {hook} function exists only in this process"
    other_way = f'or name it in the spec, as hooks = {{ {hook} = "file.py:function" }}'
    if (processes := spec.load.processes) != 1:
        problems.add("load.processes", f"is {processes}, {cause}", f"set it to 1, {other_way}")
    if spec.cluster:
        problems.add("cluster", f"is set, {cause}", f"remove [cluster], {other_way}")
