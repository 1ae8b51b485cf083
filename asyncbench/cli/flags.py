"""Applies the flags of `run` to a spec file, or makes a spec from them alone."""

import glob
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from asyncbench.api.specs import spec_from_data
from asyncbench.cli.console import ConsoleOutput
from asyncbench.cli.options import SpecFlags
from asyncbench.core.errors import Problem, SpecError, argument
from asyncbench.core.shapes import is_by_request
from asyncbench.spec.fields import checked_shape, listed
from asyncbench.spec.loading import read_spec_data
from asyncbench.spec.model import Spec
from asyncbench.spec.overrides import apply_overrides, parse_value
from asyncbench.spec.problems import BadValue, refusal
from asyncbench.spec.sections import BODY_SOURCES
from asyncbench.spec.values import parse_duration

Data = dict[str, Any]
_DEFAULT_MODEL_COUNT = 5
_USE_CASE_TENSORS = {
    "nlp": [
        {"name": name, "shape": [1, 128], "datatype": "INT32"}
        for name in ("input_ids", "token_type_ids", "attention_mask")
    ],
    "cv": [{"name": "INPUT__0", "shape": [1, 3, 224, 224], "datatype": "FP32"}],
}
# For a load that is made of flags alone, by the problem's code.
_FIXES = {
    "no_end": "add --run-time 30s, or --requests 1000",
    "no_load": "add --rate or --users",
    "no_models": "add --model-name",
}
_HEADER = re.compile(r"[\w-]+:(?!//|\d+(/|$))")  # what -H means to curl, hey and oha
_FLAG_OF_KEY = {
    "target.endpoint": "endpoint_name",
    "target.url": "url",
    "request.content_type": "content_type",
    "models.count": "model_count",
    "stage.rate": "rate",
    "stage.users": "users",
    "stage.spawn_rate": "spawn_rate",
    "stage.duration": "run_time",
    "stage.requests": "requests",
    "warmup.duration": "warmup",
    "load.processes": "processes",
    "slo.require": "slo",
}


def spec_from_flags(path: Path | None, flags: SpecFlags, overrides: Data) -> Spec:
    _check(flags)
    name = flags.model_name or flags.endpoint_name or "run"
    data = read_spec_data(path) if path else {"name": name}
    base_dir = path.parent if path else Path()
    if flags.use_case:
        data = apply_overrides(data, _use_case(data, flags.use_case))
    data = apply_overrides(data, _settings(data, flags, base_dir))
    data = apply_overrides(data, _load(data, flags))
    data = apply_overrides(data, overrides)
    if not path and not data.get("stage"):
        fix = (
            "name a spec (`asyncbench init` writes one), or give --rate or --users, with --run-time"
        )
        raise refusal("", "There is no load to run", fix)
    try:
        spec = spec_from_data(data, base_dir=base_dir, file=str(path or ""))
    except SpecError as error:
        raise SpecError(_in_terms_of(flags, each) for each in error.problems) from None
    for warning in _warnings(path, flags):
        ConsoleOutput().prompts.warn(warning)
    return spec


def _warnings(path: Path | None, flags: SpecFlags) -> Iterator[str]:
    """Where the same command line would do something else in Locust."""
    load_flags = ("rate", "users", "spawn_rate", "run_time", "requests")
    given = [argument(name) for name in load_flags if getattr(flags, name) is not None]
    if flags.use_case and given:
        *first, last = given
        named = f"{', '.join(first)} and {last}" if first else last
        verb = "changed" if flags.rate is None and flags.users is None else "replaced"
        yield (
            f"{named} {verb} the ramp of --use-case {flags.use_case}. To run the ramp as it is, "
            f"leave {'them' if first else 'it'} out. (With a ramp, Locust ignores -u, -r and -t.)"
        )
    if flags.host and not path and Path("locustfile.py").exists():
        yield (
            "locustfile.py is not read, so every request goes to the --host address itself. To run "
            "its tasks, write them as a scenario: see docs/locust.md."
        )


def _in_terms_of(flags: SpecFlags, problem: Problem) -> Problem:
    """The problem, naming the flag if the mistake was made in one."""
    key = ".".join(part for part in problem.key.split(".") if not part.isdecimal())
    name = "host" if key == "target.url" and flags.host is not None else _FLAG_OF_KEY.get(key)
    if name and getattr(flags, name) is not None:
        return replace(problem, key=f"{argument(name)} ({problem.key})", file="")
    if problem.file:
        return problem
    return replace(problem, fix=_FIXES.get(problem.code, problem.fix))


def _check(flags: SpecFlags) -> None:
    if flags.host and _HEADER.match(flags.host):
        fix = "give it a URL, and send a header with --set request.headers.NAME=VALUE"
        raise refusal("-H", "is short for --host, as in Locust, but holds a header", fix)
    rivals = [
        ("endpoint_name", "url"),
        ("endpoint_name", "host"),
        ("url", "host"),
        ("rate", "users"),
        ("rate", "spawn_rate"),
        ("run_time", "requests"),
    ]
    problems = [
        Problem(argument(one), f"cannot go with {argument(other)}", "keep one of the two")
        for one, other in rivals
        if getattr(flags, one) is not None and getattr(flags, other) is not None
    ]
    if flags.use_case and flags.use_case not in _USE_CASE_TENSORS:
        problems.append(Problem("--use-case", f"is {flags.use_case!r}", "use nlp or cv"))
    if flags.payload and not flags.payload.exists() and not glob.has_magic(str(flags.payload)):
        message = f"names {flags.payload}, which does not exist"
        problems.append(Problem("--payload", message, "check the path from this folder"))
    if problems:
        raise SpecError(problems)


def _given(settings: Data) -> Data:
    return {key: value for key, value in settings.items() if value is not None}


def _tables(value: Any) -> list[Data]:
    """The tables in a value, which is not validated yet and so may be anything."""
    return [each for each in listed(value) if isinstance(each, dict)]


def _use_case(data: Data, name: str) -> Data:
    stages = [
        {"users": users, "spawn_rate": {10: 5, 20: 1}.get(users, 2), "duration": 30}
        for users in (10, *range(20, 201, 20))
    ]
    stages[-1]["duration"] = 40
    settings: Data = {}
    if not any(key in request for request in _tables(data.get("request")) for key in BODY_SOURCES):
        settings["request.tensors"] = _USE_CASE_TENSORS[name]
    return settings | {
        "request.content_type": "application/octet-stream",
        "load.think": ["50ms", "500ms"],
        "stage": stages,
    }


def _settings(data: Data, flags: SpecFlags, base_dir: Path) -> Data:
    # A path on the command line is from the working folder, and one in a spec from the spec's.
    payload = flags.payload and (flags.payload if base_dir == Path() else flags.payload.absolute())
    processes = "auto" if flags.processes == "-1" else flags.processes  # as Locust writes it
    count = flags.model_count
    if flags.model_name and count is None:
        counts = (models.get("count") for models in _tables(data.get("models")))
        count = next(counts, None) or _DEFAULT_MODEL_COUNT
    return _given(
        {
            "target.endpoint": flags.endpoint_name,
            "target.url": flags.url if flags.host is None else flags.host,
            "request.file": payload and str(payload),
            "request.content_type": flags.content_type,
            "request.name": flags.model_name if len(_tables(data.get("request"))) < 2 else None,
            "models.pattern": flags.model_name and f"{flags.model_name}-v{{i}}.tar.gz",
            "models.count": count,
            "warmup.duration": flags.warmup and parse_value(flags.warmup),
            "load.processes": processes and parse_value(processes),
            "slo.require": flags.slo or None,
        }
    )


def _load(data: Data, flags: SpecFlags) -> Data:
    stages = _tables(data.get("stage"))
    run_time = flags.run_time and parse_value(flags.run_time)
    rest = _given(
        {"spawn_rate": flags.spawn_rate, "duration": run_time, "requests": flags.requests}
    )
    if load := _given({"rate": flags.rate, "users": flags.users}):
        ending = {} if run_time or flags.requests is not None else _same_ending(stages, load)
        return {"stage": [load | ending | rest]}
    if len(stages) > 1 and flags.requests is not None:
        fix = "add --rate or --users, or use --set stage.requests=N for each stage"
        raise refusal("--requests", "is a total, and the spec has several stages", fix)
    settings: Data = {}
    if len(stages) > 1 and run_time:
        settings["stage"] = _cut(stages, _seconds("--run-time", rest.pop("duration")))
    return settings | {f"stage.{key}": value for key, value in rest.items()}


def _same_ending(stages: list[Data], load: Data) -> Data:
    """The end that makes a new load last as long as the spec's did."""
    if stages and all("duration" in stage for stage in stages):
        return {"duration": sum(_seconds("stage.duration", stage["duration"]) for stage in stages)}
    counts = ("requests", "requests_per_user") if "users" in load else ("requests",)
    return {key: stages[0][key] for key in counts if len(stages) == 1 and key in stages[0]}


def _cut(stages: list[Data], left_s: float) -> list[Data]:
    """The same stages, ending at that time; the last is held for longer if it must be."""
    kept = []
    for stage in stages:
        if "duration" not in stage:
            fix = "add --rate or --users, or give every stage a duration"
            raise refusal("--run-time", "cannot cut stages that end by a count", fix)
        planned_s = _seconds("stage.duration", stage["duration"])
        if planned_s < left_s and stage is not stages[-1]:
            kept.append(stage)
            left_s = round(left_s - planned_s, 9)
            continue
        last = stage | {"duration": left_s}
        for key, as_number in (("rate", float), ("users", round)):
            if key in stage and left_s < planned_s:
                last[key] = _cut_load(stage[key], left_s / planned_s, as_number)
        return [*kept, last]
    return kept


def _cut_load(value: Any, share: float, figure: Callable[[float], float]) -> Any:
    if is_by_request(value):
        return {name: _cut_load(each, share, figure) for name, each in value.items()}
    try:
        shape = checked_shape(value)
    except BadValue:
        return value  # the spec's own check will name it
    if (first_part := shape.cut(share, figure)) is None:
        fix = "end the run between two stages, or change the stage in the spec"
        raise refusal("--run-time", f"cannot cut a load of {shape.describe()}", fix)
    return first_part


def _seconds(key: str, value: object) -> float:
    try:
        return parse_duration(value)
    except ValueError:
        fix = 'write seconds as a number, or text such as "30s" or "1h30m"'
        raise refusal(key, f"is {value!r}, which is not a duration", fix) from None
