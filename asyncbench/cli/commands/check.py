"""`asyncbench check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from asyncbench.cli import options
from asyncbench.cli.process import Exit
from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from asyncbench.core.plan import Plan
    from asyncbench.execution.probe import Probe
    from asyncbench.spec.model import Spec

_SHOWN_CHARACTERS = 2000


def check(
    spec: Annotated[Path, Argument(metavar="SPEC", help="A spec in TOML.")],
    probe: Annotated[bool, Option("--probe", help="Send one request and show the reply.")] = False,
    set_: options.Set = None,
    simulate: options.Simulate = False,
) -> None:
    """Validate a spec and print its plan."""
    import asyncio

    from asyncbench.api.specs import load_spec
    from asyncbench.cli.console import print_for_people
    from asyncbench.planning.planner import plan as make_plan
    from asyncbench.reports.formats import for_terminal

    loaded = load_spec(spec, options.overrides_from(set_))
    plan = make_plan(loaded, simulated=simulate)
    print_for_people(for_terminal(plan))
    if probe:
        if loaded.deploy and not simulate:
            fix = "add --simulate, or --set target.endpoint=NAME after `asyncbench endpoint up`"
            raise SpecError(
                Problem("--probe", "needs an endpoint, and [deploy] has made none", fix)
            )
        raise typer.Exit(_show(asyncio.run(_probe(plan, loaded))))


async def _probe(plan: "Plan", spec: "Spec") -> "Probe":
    from contextlib import AsyncExitStack

    from asyncbench.api.client import EngineRunner, Setup
    from asyncbench.execution.probe import probe

    async with AsyncExitStack() as stack:
        if plan.metadata.simulated:
            plan = await EngineRunner(Setup(simulate=True), stack).aim_at_simulator(plan, spec)
        return await probe(plan)


def _show(probe: "Probe") -> Exit:
    from asyncbench.reports.figures import printable

    failure = probe.failure
    facts = [failure.outcome.value if failure else "ok", f"{probe.took_ms:,.1f} ms"]
    facts += [f"status {probe.status}"] if probe.status else []
    facts += [f"{probe.received:,} bytes", *([f"{probe.tokens:,} tokens"] if probe.tokens else [])]
    lines = ["", f"Probe of {probe.model or probe.request}: {', '.join(facts)}"]
    lines += [f"  {line}" for line in probe.text[:_SHOWN_CHARACTERS].splitlines() if line]
    if len(probe.text) > _SHOWN_CHARACTERS:
        lines.append("  ...")
    if failure:
        lines += [f"{failure.code or failure.outcome}: {failure.message[:500]}", failure.refusal]
    print("\n".join(map(printable, lines)).rstrip())
    return Exit.PASSED if not failure else Exit.COULD_NOT_START if failure.refusal else Exit.FAILED
