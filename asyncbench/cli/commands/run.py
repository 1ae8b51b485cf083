"""`asyncbench run` and `demo`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from asyncbench.cli.options import DemoFlags, RunFlags, SpecFlags

SpecPath = Annotated[Path | None, typer.Argument(metavar="SPEC", help="A spec in TOML.")]

# Eight workers at 20 ms a request serve 400 a second, which the last two stages pass.
_DEMO = {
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
_BEFORE_DEMO = """\
A simulated multi-model endpoint that can serve 400 requests a second.
The warm-up loads 12 cold models; then the rate climbs in five stages, to past
that limit. It takes about 20 s."""
_AFTER_DEMO = """\
Each model's first call waited for it to load, and the warm-up kept that out of
the stages. Past 400 a second, OK/s stopped following Offered/s, latency grew
with the queue, and then the endpoint throttled. Those two stages have
`judge = false`, so they cannot fail the run.
To test an endpoint of your own, `asyncbench init` writes a spec."""


def run(*, path: SpecPath = None, keys: SpecFlags, flags: RunFlags) -> None:
    """Run a spec. Flags win over it, and can stand in for it."""
    from asyncbench.api.runs import run_async
    from asyncbench.cli.flags import spec_from_flags
    from asyncbench.cli.html_copy import HtmlCopyOutput
    from asyncbench.cli.load import make_load
    from asyncbench.outputs.base import Output
    from asyncbench.outputs.cluster_json import ClusterJsonOutput

    spec = spec_from_flags(path, keys, flags.overrides())
    call = partial(run_async, spec, keep=flags.keep)
    outputs: list[Output] = [ClusterJsonOutput()] if spec.cluster else []
    if flags.html:
        outputs.append(HtmlCopyOutput(flags.html, keys))
    raise typer.Exit(make_load(call, spec.name, flags, outputs=outputs))


def demo(flags: DemoFlags) -> None:
    """Watch a simulated endpoint reach its limit. Needs no AWS account."""
    from asyncbench.api.runs import run_async
    from asyncbench.cli.load import make_load
    from asyncbench.spec.model import Spec

    spec = Spec.from_dict(_DEMO).with_overrides(flags.overrides())
    is_explained = not (flags.quiet or flags.set_)
    if is_explained:
        print(_BEFORE_DEMO, end="\n\n", file=sys.stderr)
    flags.simulate = True
    code = make_load(partial(run_async, spec), spec.name, flags)
    if is_explained and not code:
        print(f"\n{_AFTER_DEMO}", file=sys.stderr)
    raise typer.Exit(code)
