"""`asyncbench endpoint up|down|list|usage`."""

import json
import shlex
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from asyncbench.cli import options
from asyncbench.cli.process import Exit
from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from asyncbench.cli.console import Session

T = TypeVar("T")

app = typer.Typer(help="Deploy and delete endpoints by hand.", no_args_is_help=True)


def in_session(
    work: Callable[["Session"], Coroutine[Any, Any, T]], *, yes: bool = False, keep: bool = False
) -> T:
    """Ctrl-C cancels `work`, which is left to clear up after itself."""
    from asyncbench.cli.console import Session
    from asyncbench.sagemaker.polling import Stopped, unless_stopped

    session = Session(options.LoadOptions(yes=yes, keep=keep))
    try:
        return session.run(lambda: unless_stopped(session.stop_token.requested, work(session)))
    except Stopped:
        raise typer.Exit(Exit.INTERRUPTED) from None


@app.command()
def up(
    spec: Annotated[Path, Argument(metavar="SPEC", help="A spec with [deploy].")],
    set_: options.Set = None,
    yes: options.Yes = False,
) -> None:
    """Deploy a spec's endpoint, leave it running, and print its name."""
    from asyncbench.api.specs import load_spec
    from asyncbench.planning.planner import plan

    loaded = load_spec(spec, options.overrides_from(set_))
    if not loaded.deploy:
        raise SpecError(Problem("deploy", "is missing", "add a [deploy] table", str(spec)))
    plan(loaded)

    async def work(session: "Session") -> None:
        deployment = await session.runner.pool.acquire(loaded)
        for note in deployment.notes():
            session.warn(note.message)
        print(deployment.name)
        settings = [
            *(set_ or ()),
            f"target.endpoint={deployment.name}",
            *(
                f"{key}={json.dumps(value, ensure_ascii=False)}"
                for key, value in deployment.fitting(loaded).items()
            ),
        ]
        # [deploy] has done its work, and its variables may be secrets.
        words = [w for each in settings if not each.startswith("deploy") for w in ("--set", each)]
        session.say(f"To load it: {shlex.join(['asyncbench', 'run', str(spec), *words])}")

    in_session(work, yes=yes, keep=True)


@app.command()
def down(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="As `list` shows it.")] = None,
    all_: Annotated[bool, Option("--all", help="All of yours that no run is using.")] = False,
    yes: options.Yes = False,
) -> None:
    """Delete an endpoint that asyncbench made, with its config, model and copies."""
    from asyncbench.sagemaker.deploy.inventory import abandoned, take_down

    if all_ == (name is not None):
        raise SpecError(Problem("endpoint down", "takes a NAME or --all", "give one of the two"))

    async def work(session: "Session") -> None:
        if names := [name] if name is not None else await abandoned(session.prompts):
            await take_down(names, session.prompts)
        else:
            session.say("There is nothing to delete.")

    in_session(work, yes=yes)


@app.command("list")
def list_() -> None:
    """Show what asyncbench has deployed and not deleted."""
    from asyncbench.reports.figures import NONE, moment, printable
    from asyncbench.sagemaker.deploy.inventory import list_deployments

    found = in_session(lambda session: list_deployments(session.prompts))
    if not found:
        print("asyncbench has nothing deployed.")
        return
    rows = [("Name", "Region", "Status", "Created", "Owner")]
    for each in found:
        status = each.status + ", in use" * each.in_use
        created = moment(each.created.isoformat()) if each.created else NONE
        rows.append((each.name, each.region, status, created, each.owner))
    # Never wrapped, so that a name can be copied.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


@app.command()
def usage(name: Annotated[str, Argument(metavar="NAME", help="The endpoint.")]) -> None:
    """Print the reading of an endpoint's metrics model."""
    from asyncbench.sagemaker.deploy.inventory import usage_of

    for key, value in in_session(lambda session: usage_of(name)).items():
        print(f"{key:<22}{value:g}")
