"""`asyncbench job submit|status|fetch|stop`."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument

from asyncbench.cli.options import FORCE, YES, SpecFlags, flag, overrides_from, switch
from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from asyncbench.outputs.prompts import Prompts
    from asyncbench.sagemaker.client import Aws
    from asyncbench.sagemaker.job.bundle import JobBundle
    from asyncbench.spec.model import Spec

_NOT_PATHS = ("model", "name", "template")  # every other positional argument is one

T = TypeVar("T")
JobName = Annotated[str, Argument(metavar="NAME", help="As `job submit` printed it.")]

app = typer.Typer(help="Run a command inside AWS, as a Processing job.", no_args_is_help=True)


@app.command()
def submit(
    context: typer.Context,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="As in: run spec.toml")],
    role: str = flag("ARN", "The role that the job runs as.", default=...),
    s3: str = flag("URI", "Where its files and results go.", "--s3", default=...),
    instance_type: str = flag("TYPE", "To run on.", default="ml.c5.2xlarge"),
    image: str | None = flag("URI", "With Python 3.11 or later. Default: AWS's PyTorch."),
    subnet: list[str] | None = flag("ID", "Run in this subnet of your VPC. Repeatable."),
    security_group: list[str] | None = flag("ID", "With --subnet: its firewall. Repeatable."),
    kms_key: str | None = flag("KEY", "Encrypts the uploads, the disk and the results."),
    max_runtime: str = flag("TIME", "When AWS ends the job.", default="24h"),
    wait: bool = switch("Wait, and exit with the command's code.", "--wait"),
    yes: bool = YES,
) -> None:
    """Upload asyncbench and a command's files, and start the job."""
    from asyncbench.sagemaker.job import api as job
    from asyncbench.sagemaker.job.request import JobOptions
    from asyncbench.sagemaker.job.submit import submit as submit_job

    options = JobOptions(
        role, s3, instance_type, image, subnet or (), security_group or (), kms_key, max_runtime
    )
    bundle = _bundle(context, command[1:] if command[0] == "asyncbench" else command)

    async def work(prompts: "Prompts", aws: "Aws") -> int:
        if bundle.variables:
            names = ", ".join(f"${{{name}}}" for name in sorted(bundle.variables))
            prompts.warn(f"The job will not have {names}. Replace what uses them with --set.")
        name = await submit_job(aws, bundle, options, prompts)
        print(name, flush=True)
        if not wait:
            return 0
        ended = await job.wait_for_job(aws, name, prompts)
        prompts.say(f"{ended}\nFor its results: asyncbench job fetch {name}")
        return await job.exit_code(aws, ended)

    raise typer.Exit(_with_aws(work, yes=yes))


@app.command()
def status(name: JobName) -> None:
    """Print a job's state."""
    from asyncbench.sagemaker.job.api import describe_job, exit_code

    async def work(prompts: "Prompts", aws: "Aws") -> None:
        found = await describe_job(aws, name)
        print(found)
        if found.has_ended:
            print(f"Exit code: {await exit_code(aws, found)}\nResults: {found.output}")

    _with_aws(work)


@app.command()
def fetch(
    name: JobName,
    out: Path | None = flag("DIR", "Where to save. Default: results/NAME."),
    force: bool = FORCE,
) -> None:
    """Download a job's results, and print their folder."""
    from asyncbench.cli.printing import write_stdout
    from asyncbench.results.saved.backup import replacing
    from asyncbench.results.saved.folders import claim_folder, reserved
    from asyncbench.sagemaker.job.api import describe_job, download, output_files

    async def work(prompts: "Prompts", aws: "Aws") -> None:
        found = await describe_job(aws, name)
        files, folder = await output_files(aws, found), out or Path("results", name)
        with reserved(folder):
            claim_folder(folder, force=force)
            with replacing(folder):
                await download(aws, found, files, folder)
        prompts.say(str(found))
        write_stdout(os.fsencode(f"{folder}\n"))  # as it is, for a shell to use

    _with_aws(work)


@app.command()
def stop(name: JobName, yes: bool = YES) -> None:
    """Stop a job."""
    from asyncbench.sagemaker.job.api import describe_job, stop_job

    async def work(prompts: "Prompts", aws: "Aws") -> None:
        await stop_job(aws, await describe_job(aws, name), prompts)
        print(await describe_job(aws, name))

    _with_aws(work, yes=yes)


def _with_aws(work: Callable[["Prompts", "Aws"], Awaitable[T]], *, yes: bool = False) -> T:
    from asyncbench.cli.console import with_console
    from asyncbench.sagemaker.client import Aws

    async def connected(prompts: "Prompts") -> T:
        async with Aws(prompts=prompts) as aws:
            return await work(prompts, aws)

    return with_console(connected, yes=yes)


def _bundle(context: typer.Context, words: list[str]) -> "JobBundle":
    """Parses the command as the job will, so that a mistake is found before it is paid for."""
    from asyncbench.sagemaker.job.bundle import JobBundle
    from asyncbench.sagemaker.job.entry import OUTPUT_MARK

    command: Any = context.find_root().command
    depth = 0
    while known := getattr(command, "commands", None):
        if not words[depth:] or words[depth] not in known:
            wrong = f"`{' '.join(['asyncbench', *words[: depth + 1]])}` is not a whole command"
            raise SpecError(Problem("", wrong, f"use one of {', '.join(known)}"))
        command, depth = known[words[depth]], depth + 1
    given = command.make_context(" ".join(["asyncbench", *words[:depth]]), words[depth:]).params
    paths: list[str] = []
    for parameter in command.params:
        value = given.get(parameter.name)
        if value and not parameter.opts[0].startswith("-") and parameter.name not in _NOT_PATHS:
            paths += map(str, value if isinstance(value, list | tuple) else [value])
    bundle = JobBundle.of(words, paths)
    specs = _checked_specs(words[0], given, list(map(Path, paths)))
    bundle.deploys = not given.get("simulate") and any(spec.deploy for spec in specs)
    if any("--out" in parameter.opts for parameter in command.params):
        bundle.command += ["--out", OUTPUT_MARK]
    return bundle


def _checked_specs(command: str, given: dict[str, Any], paths: list[Path]) -> list["Spec"]:
    """The specs that the command would run. Raises SpecError for them, or for a value to try."""
    from asyncbench.api.experiments import check_combinations
    from asyncbench.api.sagemaker import serverless_spec
    from asyncbench.api.specs import load_spec
    from asyncbench.cli.commands.experiments import parse_goal, read_sweep
    from asyncbench.cli.flags import spec_from_flags

    overrides = overrides_from(given.get("set_"), given.get("ray"))
    if command == "run":
        flags = SpecFlags(given)
        flags.payload = Path(flags.payload) if flags.payload else None
        flags.slo = list(flags.slo or ()) or None
        return [spec_from_flags(next(iter(paths), None), flags, overrides)]
    if command == "serverless":
        return [serverless_spec(given["model"], given["invoke_args"], overrides)]
    if command == "sweep":
        specs, varied = read_sweep(paths, given["vary"], overrides)
    elif command == "search":
        [(key, *ends)] = parse_goal(given["max_"], given["min_"]).values()
        specs, varied = [load_spec(paths[0], overrides | {"sweep": None})], {key: ends}
    else:
        return []
    for spec in specs:
        check_combinations(spec, varied)
    return specs
