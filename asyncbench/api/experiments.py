"""The public calls that sweep, search and compare."""

import asyncio
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from asyncbench.api.blocking import blocking
from asyncbench.api.client import Client
from asyncbench.api.specs import require_spec
from asyncbench.experiments.compare.judge import compare as compare
from asyncbench.experiments.search.run import Search
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.sweep import check_combinations as check_combinations
from asyncbench.experiments.sweep import plan_sweep, run_sweep
from asyncbench.hooks.functions import MakeBody, OnResponse, Scenario, Send, given_functions
from asyncbench.outputs.base import Output
from asyncbench.results.experiment import Experiment
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import refusal


async def sweep_async(
    specs: Spec | Iterable[Spec],
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    repeat: int | None = None,
    cooldown: float | str | None = None,
    resume: bool = False,
    simulate: bool = False,
    send: Send | None = None,
    body: MakeBody | None = None,
    scenario: Scenario | None = None,
    on_response: OnResponse | None = None,
    outputs: Iterable[Output] = (),
    out: str | PathLike[str] | None = None,
    force: bool = False,
    keep: bool = False,
) -> Experiment:
    """Runs every combination of `vary`, as in {"stage.users": [4, 8]}, for every spec.

    `resume` goes on with the sweep in `out`. The arguments after it are those of `run_async`.
    """
    folder = None if out is None else Path(out)
    given = [require_spec(spec) for spec in (specs if _is_several(specs) else [specs])]
    listed = {key: list(each) if _is_several(each) else each for key, each in (vary or {}).items()}

    async def work(client: Client) -> Experiment:
        plan = await asyncio.to_thread(plan_sweep, client, given, listed, repeat, cooldown)
        return await run_sweep(plan, store)

    functions = given_functions(send=send, body=body, scenario=scenario, on_response=on_response)
    client = Client(
        simulate=simulate, functions=functions, outputs=outputs, keep=keep, is_experiment=True
    )
    store = ExperimentStore(client, folder, force=force, resume=resume)
    return await client.call(work, folder)


async def search_async(
    spec: Spec,
    *,
    max: tuple[str, Any, Any] | None = None,  # noqa: A002
    min: tuple[str, Any, Any] | None = None,  # noqa: A002
    precision: float | str = 0.05,
    cooldown: float | str | None = None,
    safety_factor: float = 0.5,
    peak: float | None = None,
    resume: bool = False,
    simulate: bool = False,
    send: Send | None = None,
    body: MakeBody | None = None,
    scenario: Scenario | None = None,
    on_response: OnResponse | None = None,
    outputs: Iterable[Output] = (),
    out: str | PathLike[str] | None = None,
    force: bool = False,
    keep: bool = False,
) -> Experiment:
    """Finds the highest value that meets the SLO, as in max=("stage.rate", 10, 400), or the lowest.

    `resume` goes on with the search in `out`. The arguments after it are those of `run_async`.
    """
    folder = None if out is None else Path(out)
    match max, min:
        case ((str(key), low, high), None) | (None, (str(key), low, high)):
            pass
        case _:
            fix = 'write it like max=("stage.rate", 10, 400)'
            raise refusal("search", "needs one of max and min, as (KEY, LOW, HIGH)", fix)

    async def work(client: Client) -> Experiment:
        checked = await asyncio.to_thread(
            Search,
            store,
            require_spec(spec),
            key,
            (low, high),
            rising=min is None,
            precision=precision,
            cooldown=cooldown,
            safety_factor=safety_factor,
            peak=peak,
        )
        return await checked.run()

    functions = given_functions(send=send, body=body, scenario=scenario, on_response=on_response)
    client = Client(
        simulate=simulate, functions=functions, outputs=outputs, keep=keep, is_experiment=True
    )
    store = ExperimentStore(client, folder, force=force, resume=resume)
    return await client.call(work, folder)


sweep = blocking(sweep_async)
search = blocking(search_async)


def _is_several(value: object) -> TypeGuard[Iterable[Any]]:
    """Whether it is a list, a range, an array or the like, as opposed to one value."""
    return isinstance(value, Iterable) and not isinstance(value, Spec | str | bytes | Mapping)
