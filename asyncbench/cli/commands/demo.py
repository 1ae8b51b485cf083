"""`asyncbench demo`."""

import sys

import typer

from asyncbench.cli import options

# Eight workers at 20 ms a request serve 400 a second, which the last two stages pass.
_SPEC = {
    "name": "demo",
    "request": {"json": {"inputs": "How fast is this endpoint?"}},
    "models": {"pattern": "bert-v{i}.tar.gz", "count": 12, "pick": "zipf"},
    "simulator": {"latency": ["15ms", "25ms"], "workers": 8, "queue": 240, "load_time": "1.1s"},
    "warmup": {"each_model": 1, "each_model_concurrency": 4},
    "load": {"arrivals": "poisson"},
    "stage": [
        {"name": "light", "rate": 100, "duration": 3},
        {"name": "normal", "rate": 200, "duration": 3},
        {"name": "peak", "rate": 320, "duration": 3},
        {"name": "too much", "rate": 480, "duration": 3, "judge": False},
        {"name": "far too much", "rate": 640, "duration": 3, "judge": False},
    ],
    "slo": {"require": ["p95 < 500ms"]},
}
_BEFORE = """\
A simulated multi-model endpoint that can serve 400 requests a second.
The warm-up loads 12 cold models; then the rate climbs in five stages, to past
that limit. It takes about 20 s."""
_AFTER = """\
Each model's first call waited for it to load, and the warm-up kept that out of
the stages. Past 400 a second, OK/s stopped following Offered/s, latency grew
with the queue, and then the endpoint throttled. Those two stages have
`judge = false`, so they cannot fail the run.
Next: `asyncbench init` writes a spec of your own."""


def demo(
    set_: options.Set = None,
    out: options.Out = None,
    force: options.Force = False,
    simulate: options.Simulate = True,
    json: options.Json = False,
    quiet: options.Quiet = False,
    web: options.Web = None,
    yes: options.Yes = False,
) -> None:
    """Watch a simulated endpoint reach its limit. Needs no AWS account."""
    from asyncbench.cli.single_run import run_once
    from asyncbench.spec.model import Spec

    spec = Spec.from_dict(_SPEC).with_overrides(options.overrides_from(set_))
    is_narrated = not (quiet or set_)
    if is_narrated:
        print(_BEFORE, end="\n\n", file=sys.stderr)
    chosen = options.LoadOptions(
        out=out, force=force, simulate=True, json=json, quiet=quiet, web=web
    )
    code = run_once(spec, chosen)
    if is_narrated and not code:
        print(f"\n{_AFTER}", file=sys.stderr)
    raise typer.Exit(code)
