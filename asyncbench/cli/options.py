"""The options that every command which makes load takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a spec key, as in stage.rate=200. Repeatable."),
]
Out = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="Where to save. Default: results/NAME-TIMESTAMP."),
]
Force = Annotated[bool, Option("--force", help="Overwrite a result that --out already holds.")]
Simulate = Annotated[
    bool, Option("--simulate", help="Aim at the built-in simulator; AWS is never called.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Web = Annotated[
    int | None,
    Option("--web", metavar="PORT", min=0, max=65535, help="Serve a live page on loopback."),
]
Yes = Annotated[bool, Option("--yes", "-y", help="Answer yes to every question.")]
Keep = Annotated[bool, Option("--keep", help="Do not delete what [deploy] creates.")]
Ray = Annotated[
    str | None, Option("--ray", metavar="ADDRESS", help='Load from a Ray cluster, or "auto".')
]


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    out: Path | None = None
    force: bool = False
    simulate: bool = False
    json: bool = False
    quiet: bool = False
    web: int | None = None
    yes: bool = False
    keep: bool = False


def overrides_from(assignments: list[str] | None, ray: str | None = None) -> dict[str, Any]:
    from asyncbench.spec.overrides import parse_assignment

    overrides: dict[str, Any] = {"cluster.ray": ray} if ray else {}
    for key, value in map(parse_assignment, assignments or ()):
        overrides.pop(key, None)  # the last word on a key also comes last in order
        overrides[key] = value
    return overrides
