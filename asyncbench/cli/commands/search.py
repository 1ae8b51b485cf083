"""`asyncbench search`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from asyncbench.cli import options
from asyncbench.cli.commands.sweep import Cooldown, Resume

_RANGE = "KEY=LOW..HIGH"


def search(
    spec: Annotated[Path, Argument(metavar="SPEC", help="A spec with an [slo].")],
    max_: Annotated[
        str | None, Option("--max", metavar=_RANGE, help="Find the highest value that passes.")
    ] = None,
    min_: Annotated[
        str | None, Option("--min", metavar=_RANGE, help="Find the lowest value that passes.")
    ] = None,
    precision: Annotated[str, Option(metavar="SHARE", help="How close to come.")] = "5%",
    safety_factor: Annotated[
        float, Option(metavar="SHARE", help="The share of its capacity to run an instance at.")
    ] = 0.5,
    peak: Annotated[
        float | None, Option(metavar="RATE", help="Size a fleet for this many requests a second.")
    ] = None,
    cooldown: Cooldown = None,
    resume: Resume = False,
    ray: options.Ray = None,
    set_: options.Set = None,
    out: options.Out = None,
    force: options.Force = False,
    simulate: options.Simulate = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    web: options.Web = None,
    yes: options.Yes = False,
    keep: options.Keep = False,
) -> None:
    """Find the most load, or the least of a key, that meets the SLO."""
    from asyncbench.api.specs import load_spec
    from asyncbench.cli.experimenting import conduct
    from asyncbench.experiments.search.plan import plan_search
    from asyncbench.experiments.search.run import run_search

    key, ends = _parse_range(max_, min_)
    loaded = load_spec(spec, options.overrides_from(set_, ray))
    chosen = options.LoadOptions(
        out=out, force=force, simulate=simulate, json=json, quiet=quiet, web=web, yes=yes, keep=keep
    )
    raise typer.Exit(
        conduct(
            lambda runner: plan_search(
                runner,
                loaded,
                key,
                ends,
                rising=min_ is None,
                precision=precision,
                cooldown=cooldown,
                safety_factor=safety_factor,
                peak=peak,
            ),
            run_search,
            chosen,
            resume=resume,
        )
    )


def _parse_range(highest: str | None, lowest: str | None) -> tuple[str, tuple[Any, Any]]:
    from asyncbench.spec.overrides import parse_value
    from asyncbench.spec.problems import refusal, show

    fix = "write it like --max stage.rate=10..400"
    if (highest is None) == (lowest is None):
        raise refusal("search", "needs either --max or --min", fix)
    flag, text = ("--max", highest) if highest is not None else ("--min", lowest or "")
    key, _, span = (part.strip() for part in text.partition("="))
    low, _, high = (part.strip() for part in span.partition(".."))
    if not (key and low and high):
        raise refusal(flag, f"is {show(text)}, but must be {_RANGE}", fix)
    return key, (parse_value(low), parse_value(high))
