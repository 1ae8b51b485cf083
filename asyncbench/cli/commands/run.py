"""`asyncbench run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from asyncbench.cli import options


def run(
    spec: Annotated[Path | None, Argument(metavar="SPEC", help="A spec in TOML.")] = None,
    endpoint_name: Annotated[
        str | None, Option(metavar="NAME", help="A SageMaker endpoint.")
    ] = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="A plain HTTP target.")] = None,
    payload: Annotated[Path | None, Option(metavar="FILE", help="The request body.")] = None,
    content_type: Annotated[str | None, Option(metavar="TYPE", help="Its content type.")] = None,
    model_name: Annotated[
        str | None, Option(metavar="NAME", help="Draw from the models NAME-v{i}.tar.gz.")
    ] = None,
    model_count: Annotated[int | None, Option(metavar="N", help="How many. Default: 5.")] = None,
    rate: Annotated[float | None, Option(metavar="N", help="Open loop: requests a second.")] = None,
    users: Annotated[
        int | None, Option("--users", "-u", metavar="N", help="Closed loop: users at once.")
    ] = None,
    spawn_rate: Annotated[
        float | None, Option("--spawn-rate", "-r", metavar="N", help="Users added a second.")
    ] = None,
    run_time: Annotated[
        str | None, Option("--run-time", "-t", metavar="TIME", help="How long, as in 30s or 5m.")
    ] = None,
    requests: Annotated[int | None, Option(metavar="N", help="End after this many in all.")] = None,
    warmup: Annotated[str | None, Option(metavar="TIME", help="Warm up for this long.")] = None,
    processes: Annotated[str | None, Option(metavar="N", help='Workers, or "auto".')] = None,
    slo: Annotated[
        list[str] | None, Option(metavar="RULE", help='As in "p99 < 200ms". Repeatable.')
    ] = None,
    use_case: Annotated[
        str | None, Option(metavar="nlp|cv", help="Start from the built-in multi-model ramp.")
    ] = None,
    csv: Annotated[Path | None, Option(metavar="PREFIX", help="Write Locust's CSV files.")] = None,
    csv_full_history: Annotated[
        bool, Option("--csv-full-history", help="Give each request name its history rows.")
    ] = False,
    headless: Annotated[
        bool, Option("--headless", help="Taken for Locust's sake; it is the default.")
    ] = False,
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
    """Run a spec. Flags win over it, and can stand in for it."""
    from asyncbench.cli.flags import Flags, spec_from_flags
    from asyncbench.cli.single_run import run_once

    flags = Flags(
        endpoint_name=endpoint_name,
        url=url,
        payload=payload,
        content_type=content_type,
        model_name=model_name,
        model_count=model_count,
        rate=rate,
        users=users,
        spawn_rate=spawn_rate,
        run_time=run_time,
        requests=requests,
        warmup=warmup,
        processes=processes,
        slo=slo,
        use_case=use_case,
    )
    chosen = options.LoadOptions(
        out=out, force=force, simulate=simulate, json=json, quiet=quiet, web=web, yes=yes, keep=keep
    )
    whole = spec_from_flags(spec, flags, options.overrides_from(set_, ray))
    raise typer.Exit(run_once(whole, chosen, csv=csv, full_history=csv_full_history))
