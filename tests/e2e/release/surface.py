"""Describes the public surface as JSON, so that a release's can be saved and held.

To save one, run this at that release: python -m tests.e2e.release.surface > surface-COMMIT.json
"""

import dataclasses
import inspect
import json
from pathlib import Path

import pydantic
import typer

import asyncbench
from asyncbench.cli.app import app

HERE = Path(__file__).parent
FORMAT_1 = HERE.parents[1] / "fixtures/format-1"


def parameters(function):
    return [
        {
            "name": each.name,
            "keyword_only": each.kind is each.KEYWORD_ONLY,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]


def members(kind):
    """The public fields and properties of a class (as None) and its methods (as parameters)."""
    names = {name for name in dir(kind) if not name.startswith("_")}
    names -= {*dir(pydantic.BaseModel), *dir(Exception)}
    if issubclass(kind, dict | str):
        names -= {*dir(dict), *dir(str)}
    names |= set(getattr(kind, "model_fields", ()))
    return {
        name: parameters(member) if inspect.isroutine(member := getattr(kind, name, None)) else None
        for name in sorted(names)
    }


def returned_types():
    """The types that public calls return, by how a program reaches them."""
    result = asyncbench.load_result(FORMAT_1)
    deployed = asyncbench.Spec.from_dict(
        {"deploy": {"model": "m", "memory_mb": 1024}, "stage": {"users": 1, "requests": 1}}
    )
    comparison = asyncbench.compare(result, result)
    values = {
        "start()": asyncbench.start(deployed),
        "deploy()": asyncbench.deploy(deployed),
        "compare()": comparison,
        "compare().pairs[]": comparison.pairs[0],
        "compare().pairs[].rules[]": comparison.pairs[0].rules[0],
        "result.verdict": result.verdict,
        "result.verdict.rules[]": result.verdict.rules[0],
        "result.total": result.total,
        "result.total.latency_ms": result.total.latency_ms,
        "result.stages[]": result.stages[0],
        "result.by_model[]": next(iter(result.by_model.values())),
        "result.workers[]": result.workers[0],
        "result.timeline[]": result.timeline[0],
        "result.intervals[]": result.intervals[0],
    }
    return {name: type(value) for name, value in values.items()}


def library():
    public = {name: getattr(asyncbench, name) for name in asyncbench.__all__}
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    calls = {
        name: each
        for name, each in public.items()
        if inspect.isfunction(each) or dataclasses.is_dataclass(each)
    }
    return {
        "calls": {name: parameters(each) for name, each in calls.items()},
        "types": {name: members(each) for name, each in (classes | returned_types()).items()},
    }


def commands(command=None, name="asyncbench"):
    command = command or typer.main.get_command(app)
    arguments, flags = [], {}
    for each in command.params:
        facts = {"required": each.required, "repeats": each.multiple or each.nargs == -1}
        if each.opts[0].startswith("-"):
            facts |= {"takes_value": not each.is_flag, "default": each.default}
            flags |= dict.fromkeys(each.opts, facts)
        else:
            arguments.append(facts)
    found = {name: {"arguments": arguments, "flags": flags}}
    for word, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {word}")
    return found


def specs():
    """What each spec in specs/ reads as, defaults included. Together they use every key."""
    folder = HERE / "specs"
    read = {path.name: asyncbench.load_spec(path).to_dict() for path in folder.glob("*.toml")}
    prefix = json.dumps(str(folder / "x"))[1:-2]
    return json.loads(json.dumps(read, sort_keys=True).replace(prefix, ""))


if __name__ == "__main__":
    parts = library() | {"commands": commands(), "specs": specs()}
    tables = (
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in table.items())
        + "\n}"
        for part, table in parts.items()
    )
    print("{" + ",\n".join(tables) + "}")
