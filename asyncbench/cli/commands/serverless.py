"""`asyncbench serverless`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from asyncbench.cli import options
from asyncbench.cli.process import Exit


def _listed(meaning: str) -> Any:
    return Option(metavar="A,B", help=meaning)


def serverless(
    model: Annotated[str, Argument(metavar="MODEL", help="An existing SageMaker model.")],
    invoke_args: Annotated[
        Path,
        Option(metavar="FILE", help="Example requests: JSON Lines of InvokeEndpoint arguments."),
    ],
    memory: Annotated[str | None, _listed("Sizes in MB. Default: all six.")] = None,
    requests: Annotated[int, Option(metavar="N", help="For each size.")] = 1000,
    max_errors: Annotated[int, Option(metavar="N", help="A run fails at this many.")] = 3,
    cold_start_delay: Annotated[
        str, Option(metavar="TIME", help="Idle time before the first call, as in 10m.")
    ] = "0",
    max_concurrency: Annotated[str, _listed("The limits to try.")] = "2,4,8",
    clients_multiplier: Annotated[str, _listed("Clients, per unit of a limit.")] = "1,1.5,1.75,2",
    concurrency_requests: Annotated[
        int, Option(metavar="N", help="For each limit and count of clients.")
    ] = 1000,
    no_concurrency: Annotated[
        bool, Option("--no-concurrency", help="Stop once a size is chosen.")
    ] = False,
    no_cloudwatch: Annotated[
        bool, Option("--no-cloudwatch", help="Price by the client's latency.")
    ] = False,
    slo: Annotated[
        list[str] | None, Option(metavar="RULE", help='As in "p99 < 200ms". Repeatable.')
    ] = None,
    set_: options.Set = None,
    out: options.Out = None,
    force: options.Force = False,
    simulate: options.Simulate = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    web: options.Web = None,
    yes: options.Yes = False,
) -> None:
    """Find a serverless memory size and concurrency for a model."""
    from asyncbench.cli.console import Session
    from asyncbench.cli.experimenting import Narrator, exit_of, present
    from asyncbench.cli.folders import output_folder
    from asyncbench.sagemaker.serverless.plan import Options, base_spec
    from asyncbench.sagemaker.serverless.run import run_serverless
    from asyncbench.spec.overrides import parse_value

    def values(text: str) -> list[Any]:
        return [parse_value(part.strip()) for part in text.split(",")]

    asked = Options.of(
        memory=Options.memory if memory is None else values(memory),
        requests=requests,
        max_errors=max_errors,
        cold_start_delay=parse_value(cold_start_delay),
        max_concurrency=values(max_concurrency),
        clients_multiplier=values(clients_multiplier),
        concurrency_requests=concurrency_requests,
        concurrency=not no_concurrency,
        cloudwatch=not no_cloudwatch,
        slo=slo or (),
    )
    base = base_spec(model, invoke_args, asked, options.overrides_from(set_))
    chosen = options.LoadOptions(
        out=out, force=force, simulate=simulate, json=json, quiet=quiet, web=web, yes=yes
    )
    session = Session(chosen)

    async def work() -> Exit:
        study = await run_serverless(
            session.runner, base, asked, folder=folder, force=force, observer=Narrator(session)
        )
        await present(session, study, folder)
        return exit_of(study, found=bool(study.to_dict()["recommended_memory_mb"]))

    with output_folder(chosen, base.name) as folder:
        raise typer.Exit(session.run(work))
