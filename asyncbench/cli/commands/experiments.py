"""The commands that make many runs: `sweep`, `search` and `serverless`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from asyncbench.cli.options import SLO, ExperimentFlags, LoadFlags, flag, switch

if TYPE_CHECKING:
    from asyncbench.spec.model import Spec

_RANGE = "KEY=LOW..HIGH"
# A quote opens a text only where a value can begin, so an apostrophe in a word is just that.
_TOKEN = re.compile(r"""(?<![^\s,\[{=])(?:"(?:[^"\\]|\\.)*"|'[^']*')|.""", re.DOTALL)


def sweep(
    paths: Annotated[list[Path], Argument(metavar="SPEC...", help="One spec or several.")],
    *,
    vary: list[str] | None = flag(
        "KEY=A,B,C", "Values to try, as in stage.users=4,8,16. Repeatable."
    ),
    repeat: int | None = flag("N", "Runs of each combination. Default: 1."),
    flags: ExperimentFlags,
) -> None:
    """Run every combination of some values, and draw the curves."""
    from asyncbench.api.experiments import sweep_async
    from asyncbench.results.experiment import sweep_name

    specs, varied = read_sweep(paths, vary, flags.overrides())
    call = partial(sweep_async, specs, varied, repeat=repeat)
    raise _experiment("sweep", sweep_name(specs), call, flags)


def read_sweep(
    paths: list[Path], vary: list[str] | None, overrides: dict[str, Any]
) -> tuple[list["Spec"], dict[str, list[Any]]]:
    """A sweep's specs, and the values of --vary. Raises SpecError with every problem."""
    from asyncbench.api.specs import load_spec
    from asyncbench.spec.problems import Problems

    problems, specs, varied = Problems(), [], {}
    with problems.gathering():
        varied = parse_vary(vary or [])
    for path in paths:
        with problems.gathering():
            spec = load_spec(path, overrides)
            # --set wins over the spec, so a key that it fixes is no longer varied.
            fixed = {f"sweep.vary.{key}": None for key in overrides if key in spec.sweep.vary}
            specs.append(spec.with_overrides(fixed))
    problems.raise_any()
    return specs, varied


def search(
    path: Annotated[Path, Argument(metavar="SPEC", help="A spec with an [slo].")],
    *,
    max_: str | None = flag(_RANGE, "Find the highest value that passes.", "--max"),
    min_: str | None = flag(_RANGE, "Find the lowest value that passes.", "--min"),
    precision: str = flag("SHARE", "How close to come.", default="5%"),
    safety_factor: float = flag(
        "SHARE", "The share of its capacity to run an instance at.", default=0.5
    ),
    peak: float | None = flag("RATE", "Size a fleet for this many requests a second."),
    flags: ExperimentFlags,
) -> None:
    """Find the most load, or the least of a key, that meets the SLO."""
    from asyncbench.api.experiments import search_async
    from asyncbench.api.specs import load_spec

    goal = parse_goal(max_, min_)
    spec = load_spec(path, flags.overrides())
    call = partial(
        search_async, spec, **goal, precision=precision, safety_factor=safety_factor, peak=peak
    )
    raise _experiment("search", spec.name, call, flags)


def serverless(
    model: Annotated[str, Argument(metavar="MODEL", help="An existing SageMaker model.")],
    *,
    invoke_args: Path = flag(
        "FILE", "Example requests: JSON Lines of InvokeEndpoint arguments.", default=...
    ),
    memory: str | None = flag("A,B", "Sizes in MB. Default: all six."),
    requests: int = flag("N", "For each size.", default=1000),
    max_errors: int = flag("N", "A run fails at this many.", default=3),
    cold_start_delay: str = flag(
        "TIME", "Idle time before the first call, as in 10m.", default="0"
    ),
    max_concurrency: str = flag("A,B", "The limits to try.", default="2,4,8"),
    clients_multiplier: str = flag("A,B", "Clients, per unit of a limit.", default="1,1.5,1.75,2"),
    concurrency_requests: int = flag("N", "For each limit and count of clients.", default=1000),
    no_concurrency: bool = switch("Stop once a size is chosen.", "--no-concurrency"),
    no_cloudwatch: bool = switch("Price by the client's latency.", "--no-cloudwatch"),
    slo: list[str] | None = SLO,
    flags: LoadFlags,
) -> None:
    """Find a serverless memory size and concurrency for a model."""
    from asyncbench.api.sagemaker import serverless_async
    from asyncbench.cli.load import make_load
    from asyncbench.spec.overrides import parse_value
    from asyncbench.spec.sections import MEMORY_SIZES_MB

    def values(text: str) -> list[Any]:
        return [parse_value(part.strip()) for part in text.split(",")]

    overrides = flags.overrides()
    call = partial(
        serverless_async,
        model,
        invoke_args,
        memory=MEMORY_SIZES_MB if memory is None else values(memory),
        requests=requests,
        max_errors=max_errors,
        cold_start_delay=parse_value(cold_start_delay),
        max_concurrency=values(max_concurrency),
        clients_multiplier=values(clients_multiplier),
        concurrency_requests=concurrency_requests,
        concurrency=not no_concurrency,
        cloudwatch=not no_cloudwatch,
        slo=slo or (),
        overrides=overrides,
    )
    raise typer.Exit(make_load(call, str(overrides.get("name", f"{model}-serverless")), flags))


def _experiment(
    kind: str, name: str, call: Callable[..., Any], flags: ExperimentFlags
) -> typer.Exit:
    from asyncbench.cli.load import latest_experiment, make_load

    if flags.resume and not flags.out:
        flags.out = latest_experiment(kind, name)
    call = partial(call, cooldown=flags.cooldown, resume=flags.resume, keep=flags.keep)
    return typer.Exit(make_load(call, name, flags, can_resume=True))


def parse_vary(assignments: list[str]) -> dict[str, list[Any]]:
    from asyncbench.spec.overrides import parse_value
    from asyncbench.spec.problems import refusal

    varied: dict[str, list[Any]] = {}
    for text in assignments:
        key, _, values = (part.strip() for part in text.partition("="))
        parts = _split(values)
        if not key or not all(parts):
            message = "needs a key, and values with one comma between each two"
            raise refusal("--vary", message, "write it like --vary stage.users=4,8,16")
        if key in varied:
            raise refusal("--vary", f"names {key} twice", "give all of its values at once")
        varied[key] = list(map(parse_value, parts))
    return varied


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token, 0)
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def parse_goal(highest: str | None, lowest: str | None) -> dict[str, Any]:
    """--max or --min, as the argument of `search_async`."""
    from asyncbench.spec.overrides import parse_value
    from asyncbench.spec.problems import refusal, show

    fix = "write it like --max stage.rate=10..400"
    if (highest is None) == (lowest is None):
        raise refusal("search", "needs either --max or --min", fix)
    goal, text = ("max", highest) if highest is not None else ("min", lowest or "")
    key, _, span = (part.strip() for part in text.partition("="))
    low, _, high = (part.strip() for part in span.partition(".."))
    if not (key and low and high):
        raise refusal(f"--{goal}", f"is {show(text)}, but must be {_RANGE}", fix)
    return {goal: (key, parse_value(low), parse_value(high))}
