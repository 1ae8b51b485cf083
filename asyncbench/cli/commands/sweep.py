"""`asyncbench sweep`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from asyncbench.cli import options

Cooldown = Annotated[str | None, Option(metavar="TIME", help="Rest this long between two runs.")]
Resume = Annotated[
    bool, Option("--resume", help="Go on with the one in --out, or else the latest in results/.")
]

# A quote opens a text only where a value can begin, so an apostrophe in a word is just that.
_TOKEN = re.compile(r"""(?<![^\s,\[{=])(?:"(?:[^"\\]|\\.)*"|'[^']*')|.""", re.DOTALL)


def sweep(
    specs: Annotated[list[Path], Argument(metavar="SPEC...", help="One spec or several.")],
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,C", help="Values to try, as in stage.users=4,8,16. Repeatable."),
    ] = None,
    repeat: Annotated[
        int | None, Option(metavar="N", help="Runs of each combination. Default: 1.")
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
    """Run every combination of some values, and draw the curves."""
    from asyncbench.api.specs import load_spec
    from asyncbench.cli.experimenting import conduct
    from asyncbench.experiments.sweep import plan_sweep, run_sweep
    from asyncbench.spec.problems import Problems

    problems, overrides = Problems(), options.overrides_from(set_, ray)
    loaded, varied = [], {}
    with problems.gathering():
        varied = parse_vary(vary or [])
    for path in specs:
        with problems.gathering():
            spec = load_spec(path, overrides)
            # --set wins over the spec, so a key that it fixes is no longer varied.
            fixed = {f"sweep.vary.{key}": None for key in overrides if key in spec.sweep.vary}
            loaded.append(spec.with_overrides(fixed))
    problems.raise_any()
    chosen = options.LoadOptions(
        out=out, force=force, simulate=simulate, json=json, quiet=quiet, web=web, yes=yes, keep=keep
    )
    raise typer.Exit(
        conduct(
            lambda runner: plan_sweep(runner, loaded, varied, repeat, cooldown),
            run_sweep,
            chosen,
            resume=resume,
        )
    )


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
    """At the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]
