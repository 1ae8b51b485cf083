"""`asyncbench endpoint up|down|list|usage`."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from asyncbench.cli.options import SET, YES, overrides_from, switch
from asyncbench.cli.process import Exit
from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from asyncbench.outputs.prompts import Prompts
    from asyncbench.sagemaker.deploy.deployment import Deployment

app = typer.Typer(help="Deploy and delete endpoints by hand.", no_args_is_help=True)


@app.command()
def up(
    spec: Annotated[Path, Argument(metavar="SPEC", help="A spec with [deploy].")],
    set_: list[str] | None = SET,
    yes: bool = YES,
) -> None:
    """Deploy a spec's endpoint, leave it running, and print its name."""
    from asyncbench.api.sagemaker import plan_deployment
    from asyncbench.api.specs import load_spec
    from asyncbench.cli.console import with_console
    from asyncbench.sagemaker.deploy.manager import DeploymentManager

    planned = plan_deployment(load_spec(spec, overrides_from(set_)))

    leftovers = []

    async def work(prompts: "Prompts") -> None:
        manager = DeploymentManager(prompts, keep=True)
        try:
            async with manager:
                show(await manager.acquire(planned), prompts)
        finally:
            leftovers.extend(manager.leftovers)

    def show(deployment: "Deployment", prompts: "Prompts") -> None:
        for note in deployment.warnings():
            prompts.warn(note.message)
        print(deployment.name)
        # [deploy] has done its work, and its variables may be secrets.
        settings = [each for each in set_ or () if not each.startswith("deploy")]
        settings.append(f"target.endpoint={deployment.name}")
        for key, value in deployment.fit_overrides(planned).items():
            settings.append(f"{key}={json.dumps(value, ensure_ascii=False)}")
        words = [word for each in settings for word in ("--set", each)]
        prompts.say(f"To load it: {shlex.join(['asyncbench', 'run', str(spec), *words])}")

    try:
        with_console(work, yes=yes)
    except KeyboardInterrupt:
        if leftovers:  # which have been listed
            raise typer.Exit(Exit.COULD_NOT_START) from None
        raise


@app.command()
def down(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="As `list` shows it.")] = None,
    all_: bool = switch("All of yours that no run is using.", "--all"),
    yes: bool = YES,
) -> None:
    """Delete an endpoint that asyncbench made, with its config, model and copies."""
    from asyncbench.cli.console import with_console
    from asyncbench.sagemaker.deploy.inventory import abandoned, take_down

    if all_ == (name is not None):
        raise SpecError(Problem("endpoint down", "takes a NAME or --all", "give one of the two"))

    async def work(prompts: "Prompts") -> None:
        if names := [name] if name is not None else await abandoned(prompts):
            await take_down(names, prompts)
        else:
            prompts.say("There is nothing to delete.")

    with_console(work, yes=yes)


@app.command("list")
def list_() -> None:
    """Show what asyncbench has deployed and not deleted."""
    from asyncbench.cli.console import with_console
    from asyncbench.reports.figures import NONE, moment, printable
    from asyncbench.sagemaker.deploy.inventory import list_deployments

    found = with_console(list_deployments)
    if not found:
        print("asyncbench has nothing deployed.")
        return
    rows = [("Name", "Region", "Status", "Created", "Owner")]
    for each in found:
        status = f"{each.status}, in use" if each.in_use else each.status
        created = moment(each.created.isoformat()) if each.created else NONE
        rows.append((each.name, each.region, status, created, each.owner))
    # Never wrapped, so that a name can be copied.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


@app.command()
def usage(name: Annotated[str, Argument(metavar="NAME", help="The endpoint.")]) -> None:
    """Print the reading of an endpoint's metrics model."""
    from asyncbench.cli.console import with_console
    from asyncbench.sagemaker.deploy.inventory import usage_of

    for key, value in with_console(lambda prompts: usage_of(name)).items():
        print(f"{key:<22}{value:g}")
