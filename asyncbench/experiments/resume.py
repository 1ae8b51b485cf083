"""What a resumed experiment must find unchanged, and what has changed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from asyncbench.core.bodies.base import Headers
from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.errors import StartError
from asyncbench.core.plan import PlannedTarget
from asyncbench.planning.planner import PlannedSpec
from asyncbench.planning.target import ARGUMENT_HEADERS
from asyncbench.results.experiment import Experiment, show_value
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import Secrets, is_secret_name
from asyncbench.transports.aws.access import Access

_OPTIONAL = ("digests", "has_functions")  # older experiments lack them, and still resume
_ADDRESS_KEYS = {"endpoint", "url", "region", "profile", "endpoint_url", "proxy"}
_CUSTOM_ATTRIBUTES = ARGUMENT_HEADERS["CustomAttributes"].lower()
_DIGEST_CHARACTERS = 8  # enough to tell a change, and too few to give a long secret away
_CHANGES: dict[tuple[Any, ...], str] = {  # by the end of a term's path
    ("has_functions",): "a function such as `send` has been added or removed",
    ("bodies_digest",): "the bodies have changed (bodies_digest)",
    ("digests", "bodies"): "the bodies, or the headers or models in their files, have changed",
    ("digests", "traces"): "the trace has changed",
    ("digests", "models"): "the models or their weights have changed",
    ("digests", "hooks"): "the code of a hook has changed",
    ("digests", "headers"): "a header has changed",
    ("digests", "target"): "the target's address, AWS region, profile or endpoint URL has changed",
    ("digests", "deploy"): "an environment variable in [deploy] has changed",
}


def resume_terms(spec: Spec, variants: Iterable[PlannedSpec]) -> dict[str, Any]:
    """The spec without its secrets, and digests of what it takes from files and the environment."""
    listed = [(each, each.spec.to_dict()) for each in variants]

    def distinct(*tables: str) -> list[PlannedSpec]:
        """One variant for each content of these tables, so that no file is hashed needlessly."""
        found = {str([data.get(name) for name in tables]): each for each, data in listed}
        return [found[content] for content in sorted(found)]

    def digest(read: Callable[[PlannedSpec], Iterable[object]], *tables: str) -> str:
        hashed = hashlib.sha256()
        for part in (part for each in distinct(*tables) for part in read(each)):
            hashed.update(part if isinstance(part, memoryview) else ascii(part).encode())
        return hashed.hexdigest()[:_DIGEST_CHARACTERS]

    terms: dict[str, Any] = Secrets().mask(spec.to_dict())
    del terms["sweep"]
    bodies_digests = sorted(each.plan.metadata.bodies_digest for each in distinct("request"))
    hooks = {"hooks": digest(_hooks, "hooks")} if any(each.spec.hooks for each, _ in listed) else {}
    return terms | {
        "bodies_digest": " ".join(bodies_digests),
        "digests": {
            "traces": digest(_traces, "stage", "models"),
            "bodies": digest(_bodies, "request", "models"),
            "models": digest(_models, "stage", "request", "models"),
            "target": digest(_target, "target"),
            "headers": digest(_headers, "request", "target"),
            "deploy": digest(_deploy, "deploy"),
            **hooks,
        },
    }


def first_difference(saved: Experiment, asked: Experiment) -> str | None:
    """Why the saved experiment cannot go on as the one asked for, if it cannot."""
    was, now = (
        {"kind": each.kind, "simulated": each.simulated, **each.plan} for each in (saved, asked)
    )
    return next(_differences(was, now, ()), None)


def _differences(saved: Any, asked: Any, where: tuple[Any, ...]) -> Iterator[str]:
    if _are_tables(saved, asked):
        # Digests come last, since a change in the spec itself can be told more exactly.
        for key in sorted(saved | asked, key=lambda key: key in _OPTIONAL):
            if key in saved or key not in _OPTIONAL:
                yield from _differences(saved.get(key), asked.get(key), (*where, key))
    elif saved == asked:
        return
    elif isinstance(saved, list) and isinstance(asked, list) and _are_tables(*saved, *asked):
        yield from _differences(dict(enumerate(saved)), dict(enumerate(asked)), where)
    elif change := _CHANGES.get(where[-2:]) or _CHANGES.get(where[-1:]):
        yield change
    else:
        was, now = ("not set" if each is None else show_value(each)[:80] for each in (saved, asked))
        yield f"{'.'.join(map(str, where))} was {was}, and is now {now}"


def _are_tables(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _hooks(planned: PlannedSpec) -> Iterator[object]:
    return (sorted(code.sources.items()) for code in planned.plan.hook_code.values())


def _traces(planned: PlannedSpec) -> Iterator[object]:
    if planned.plan.has_stored_rows:
        yield planned.metadata.bodies_digest
    for trace in planned.plan.traces.values():
        for column in (trace.offsets_ns, trace.models):
            yield None if column is None else np.ascontiguousarray(column, "<i8").data


def _bodies(planned: PlannedSpec) -> Iterator[object]:
    plan, cleaned = planned.plan, cache(_without_credentials)
    yield plan.metadata.bodies_digest
    for request in plan.requests:
        yield len(request.bodies)
        # What the rows of a trace add is in the digest already.
        own = request.bodies.own if isinstance(request.bodies, RowBodies) else request.bodies
        for place, body in enumerate(own or ()):
            if body.headers or body.model is not None:
                yield place, cleaned(body.headers), body.model


def _models(planned: PlannedSpec) -> Iterator[object]:
    plan, models = planned.plan, planned.spec.models
    yield plan.metadata.models, plan.mix.count
    if not (
        models and models.pick == "zipf"
    ):  # the spec gives those, and platforms round them apart
        yield plan.mix.weights
    stages = (stage.models for stage in planned.spec.stage if stage.models)
    for own, mix in zip(stages, plan.own_mixes.values(), strict=True):
        yield mix.numbers, None if own.pick == "zipf" else mix.weights


def _headers(planned: PlannedSpec) -> Iterator[object]:
    return (_without_credentials(request.headers) for request in planned.plan.requests)


def _without_credentials(headers: Headers) -> list[tuple[str, str]]:
    """Credentials may be renewed between two parts of an experiment, so they are left out."""
    return sorted(
        (name, value)
        for name, value in headers
        if not is_secret_name(name) or name.lower() == _CUSTOM_ATTRIBUTES
    )


def _target(planned: PlannedSpec) -> Iterator[object]:
    plan, spec = planned.plan, planned.spec
    if plan.target and spec.target:
        environment = Environment(simulated=plan.metadata.simulated)
        expanded = environment.section("target", spec.target, spec.base_dir)
        yield Secrets().mask(expanded.model_dump(include=_ADDRESS_KEYS))
    if plan.target and plan.target.endpoint and not plan.metadata.simulated:
        yield _aws_address(plan.target)


def _aws_address(target: PlannedTarget) -> list[str | None]:
    """The profile, region and URL, which AWS's variables and configuration file can also set."""
    from asyncbench.transports.aws.session import runtime_address

    try:
        runtime = runtime_address(Access.to(target))
    except StartError:  # the first run will say what is wrong
        return []
    return [runtime.profile, runtime.region, Secrets().mask(runtime.url, "url")]


def _deploy(planned: PlannedSpec) -> Iterator[object]:
    plan, spec = planned.plan, planned.spec
    if spec.deploy and plan.target and not plan.metadata.simulated:
        expanded = Environment().section("deploy", spec.deploy, spec.base_dir)
        yield Secrets().mask(expanded.model_dump(exclude_none=True))
