"""Turns specs into plans: variables expanded, files read, defaults filled in."""

import hashlib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import SystemRandom

from asyncbench.core.bodies.base import Body
from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.errors import Problem, argument
from asyncbench.core.plan import ModelMix, Plan, PlanMetadata, PlannedCluster, RequestKind
from asyncbench.core.slo import Rule, SloRules
from asyncbench.hooks.functions import HookFunctions
from asyncbench.planning.bodies import (
    BINARY,
    BodyLoader,
    BodyRecipe,
    BodySource,
    bodies_digest,
    make_seeded_bodies,
)
from asyncbench.planning.chat.request import path_to_add, placeholder, plan_chat
from asyncbench.planning.checks import check_plan, deploy_warnings, plan_warnings
from asyncbench.planning.hooks import check_own_send, find_hooks
from asyncbench.planning.inputs import FileCache, PlanInputs
from asyncbench.planning.models import load_mix
from asyncbench.planning.phases import distinct, plan_phases
from asyncbench.planning.replay.requests import Replays
from asyncbench.planning.replay.trace import load_trace, read_options
from asyncbench.planning.target import (
    merge_headers,
    named_components,
    plan_target,
    request_path,
    spec_headers,
)
from asyncbench.schedule.ramps import unfinished_ramp_warnings
from asyncbench.spec.checks.aws_settings import aws_setting_problems, role_problems
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.checks.routing import is_sagemaker, request_key
from asyncbench.spec.environment import Environment
from asyncbench.spec.expectations import wanted_values
from asyncbench.spec.model import Spec
from asyncbench.spec.paths import S3, require_file
from asyncbench.spec.problems import Problems
from asyncbench.spec.sections import BODY_SOURCES, Expect, RequestSpec, Slo, Target
from asyncbench.spec.values import nanoseconds, parse_limit, parse_rule

_TIMEOUT_S = 70
_STREAM_TIMEOUT_S = 8 * 60
_TOLERANCE = 1e-6
_DEFAULT_RULE = "error_rate < 1%"

_SeededBodyMaker = Callable[[tuple[BodyRecipe, ...], int], list[Body]]


@dataclass(frozen=True, eq=False)
class PlannedSpec:
    """A spec that has been planned. It can be run any number of times.

    Seeded bodies are made on demand, so that a large sweep never holds them all.
    """

    spec: Spec
    _template: Plan = field(repr=False)
    _recipes: dict[int, BodyRecipe] = field(repr=False)  # by request
    _make_bodies: _SeededBodyMaker = field(repr=False)

    @property
    def plan(self) -> Plan:
        """The plan to inspect. Its seed is the same each time."""
        return self._with_bodies(self._template)

    @property
    def metadata(self) -> PlanMetadata:
        return self._template.metadata

    def for_run(self) -> Plan:
        """The plan for one more run: with a fresh seed, unless the spec fixes it."""
        seed = _new_seed() if self.spec.load.seed is None else self.spec.load.seed
        as_run = deepcopy(self._template.metadata.spec)
        as_run["load"]["seed"] = seed
        metadata = replace(self._template.metadata, spec=as_run)
        text_seed = _new_seed() if self._template.has_chat else 0
        fresh = replace(self._template, seed=seed, metadata=metadata, text_seed=text_seed)
        return self._with_bodies(fresh)

    def _with_bodies(self, template: Plan) -> Plan:
        if not self._recipes:
            return template
        bodies = self._make_bodies(tuple(self._recipes.values()), template.seed)
        requests = list(template.requests)
        for index, body in zip(self._recipes, bodies, strict=True):
            rows = requests[index].bodies
            made = replace(rows, own=(body,)) if isinstance(rows, RowBodies) else (body,)
            requests[index] = replace(requests[index], bodies=made)
        return replace(template, requests=tuple(requests))


class Planner:
    """Plans the specs of one public call. It reads each file once, and the plans share the data.

    `functions` are the hooks that the caller gave. Without `imports`, the spec's are not run.
    """

    def __init__(
        self,
        *,
        simulated: bool = False,
        functions: HookFunctions | None = None,
        imports: bool = True,
    ) -> None:
        self.simulated, self.functions, self.imports = simulated, functions or {}, imports
        self._cache = FileCache()
        # With one seed to inspect by, variants that have the same recipes share the bodies.
        self._seed = _new_seed()
        self._make_bodies = lru_cache(maxsize=1)(make_seeded_bodies)

    def plan(self, spec: Spec) -> PlannedSpec:
        """Plans the spec, unless an equal one was planned. Raises SpecError with every problem."""
        identity = hashlib.sha256(ascii(spec.to_dict()).encode()).digest()
        seed = self._seed if spec.load.seed is None else spec.load.seed
        return self._cache.once(
            identity, lambda: _PlanBuilder(self, spec, seed, self._cache).build(self._make_bodies)
        )


def _new_seed() -> int:
    return SystemRandom().getrandbits(53)


class _PlanBuilder:
    """Gathers the parts, problems and warnings of one plan."""

    def __init__(self, planner: Planner, spec: Spec, seed: int, cache: FileCache) -> None:
        self.spec, self.seed, self.cache = spec, seed, cache
        self.simulated = planner.simulated
        self.problems = Problems()
        self.hooks = find_hooks(
            spec, planner.functions, cache, self.problems, imports=planner.imports
        )
        self.has_send, self.has_body = "send" in self.hooks, "body" in self.hooks
        self.slo = _slo(spec.slo)
        self.inputs = PlanInputs(cache, spec.send_as)
        self.secrets = self.inputs.secrets
        # A `send` function never sees the target or the headers.
        self.environment = Environment(
            simulated=self.simulated or self.has_send, secrets=self.secrets
        )
        self.bodies = BodyLoader(self.inputs)
        self.sources: list[BodySource] = []

    def build(self, make_bodies: _SeededBodyMaker) -> PlannedSpec:
        spec = self.spec
        if "send" in self.hooks.code:
            check_own_send(spec, self.problems, simulated=self.simulated)
        target = self._target()
        mixes = {}
        for key, models in spec.model_tables.items():
            with self.problems.gathering():
                mixes[key] = load_mix(key, models, self.inputs)
        requests = self._requests(target)
        replays = Replays(spec, target, self.inputs, self.problems, has_body_hook=self.has_body)
        self.problems.raise_any()
        requests = replays.with_rows(requests, self.problems, sagemaker=not target.url)
        self.problems.raise_any()

        template = self._assemble(target, mixes, requests, replays)
        recipes = {index: each.recipe for index, each in enumerate(self.sources) if each.recipe}
        draft = PlannedSpec(spec, template, recipes, make_bodies).plan
        check_plan(spec, draft, self.problems)
        self.problems.raise_any()
        phases = draft.metadata.phases
        timed = {index: each.duration_ns for index, each in enumerate(phases) if each.duration_ns}
        warnings = [
            *self.inputs.warnings,
            *plan_warnings(spec, draft),
            *unfinished_ramp_warnings(phases, timed),
        ]
        metadata = replace(template.metadata, warnings=tuple(dict.fromkeys(warnings)))
        return PlannedSpec(spec, replace(template, metadata=metadata), recipes, make_bodies)

    def _assemble(
        self,
        target: Target,
        mixes: dict[str, ModelMix],
        requests: tuple[RequestKind, ...],
        replays: Replays,
    ) -> Plan:
        traces = replays.traces
        spec, load = self.spec, self.spec.load
        models = tuple(self.inputs.models)
        names = tuple(request.name for request in requests)
        phases = plan_phases(spec, traces, names, len(models))
        warmups = len(phases) - len(spec.stage)
        streams = any(request.stream for request in requests)
        timeout = load.timeout or (_STREAM_TIMEOUT_S if streams else _TIMEOUT_S)
        as_run = spec.to_dict()
        as_run["load"]["seed"] = self.seed
        own_digest = self.cache.once(tuple(self.sources), lambda: bodies_digest(self.sources))
        metadata = PlanMetadata(
            name=spec.name,
            spec=self.secrets.mask(as_run),
            phases=phases,
            requests=names,
            models=self.cache.once(("models", models), lambda: models),
            slo=self.slo,
            streams=streams,
            simulated=self.simulated,
            bodies_digest=replays.digest_with(own_digest),
            sends_recorded_bodies=replays.sends_bodies,
            model_column=replays.model_column,
            inference_components=() if target.url else named_components(requests),
            hooks=self.hooks.descriptions,
            variants=tuple(dict.fromkeys(each.variant for each in requests if each.variant)),
            endpoint_count=len({each.endpoint or target.endpoint for each in requests}),
            has_conversations=any(each.chat and each.chat.has_turns for each in requests),
            group_by=tuple(spec.report.group_by or ()),
        )
        default_endpoint = "simulated" if self.simulated else "to-be-deployed"
        if not spec.deploy:
            default_endpoint = requests[0].endpoint or default_endpoint
        cluster = spec.cluster
        return Plan(
            metadata=metadata,
            target=None if self.has_send else plan_target(target, default_endpoint),
            requests=requests,
            seed=self.seed,
            mix=mixes.get("models", ModelMix()),
            own_mixes={
                warmups + index: mixes[f"stage.{index}.models"]
                for index, stage in enumerate(spec.stage)
                if stage.models
            },
            send_as=spec.send_as,
            traces={warmups + stage: trace for stage, trace in traces.items()},
            poisson=load.arrivals == "poisson",
            arrival_cv=load.arrival_cv,
            think_ns=(nanoseconds(load.think[0]), nanoseconds(load.think[1])),
            timeout_ns=nanoseconds(timeout),
            retries=load.retries,
            max_in_flight=load.max_in_flight,
            slow_after_ns=nanoseconds(spec.report.slow_after),
            samples=spec.report.samples,
            processes=load.processes,
            cluster=PlannedCluster(cluster.ray, cluster.exclude_head, cluster.per_node)
            if cluster and cluster.ray
            else None,
            secrets=self.secrets.values(),
            hook_code=self.hooks.code,
            url_path=request_path(target.url, None) if target.url else "",
        )

    def _target(self) -> Target:
        spec = self.spec
        target = spec.target or Target()
        if not (is_sagemaker(spec) or target.url or self.simulated or self.has_send):
            fix = 'under [target], give endpoint = "NAME" or url = "https://..."'
            fix += f"; or use {argument('simulate', True)}"
            self.problems.add("target", "has no endpoint or url", fix)
        with self.problems.gathering():
            target = self.environment.section("target", target, spec.base_dir)
            if target.ca_bundle:
                require_file("target.ca_bundle", target.ca_bundle)
        if spec.deploy:
            with self.problems.gathering():
                deploy = self.environment.section("deploy", spec.deploy, spec.base_dir)
                if not (self.simulated or self.has_send):  # else it may hold placeholders
                    self.problems.found += (*role_problems(deploy), *aws_setting_problems(deploy))
                    self.inputs.warnings += deploy_warnings(deploy)
        return target

    def _requests(self, target: Target) -> tuple[RequestKind, ...]:
        sections = self.spec.request or [RequestSpec()]
        names = distinct(
            request.name or ("request" if len(sections) == 1 else f"request {number}")
            for number, request in enumerate(sections, 1)
        )
        kinds = []
        for index, (name, request) in enumerate(zip(names, sections, strict=True)):
            with self.problems.gathering():
                kinds.append(self._request(index, name, request, target))
        return tuple(kinds)

    def _request(self, index: int, name: str, request: RequestSpec, target: Target) -> RequestKind:
        key = request_key(self.spec, index)
        headers = spec_headers(key, request, target, self.environment, self.secrets)
        model_in_body, path, chat = self.spec.send_as == "body", request.path, None
        if request.chat:
            chat = plan_chat(key, request.chat, self.inputs, model_in_body=model_in_body)
            source = placeholder(chat, self.inputs, stream=request.stream)
            path = path or path_to_add(chat, target.url or "", stream=request.stream)
        else:
            source = self.bodies.load(key, request, sagemaker=not target.url)
        self.sources.append(source)
        described = source.headers
        if self.has_body and not described:
            described = (("Content-Type", BINARY),)
        posts = not target.url or self.has_body or request.given(*BODY_SOURCES)
        expect = request.expect
        return RequestKind(
            name=name,
            bodies=source.bodies,
            weight=request.weight,
            method=request.method or ("POST" if posts else "GET"),
            path=request_path(target.url, path) if target.url else "",
            headers=merge_headers(described, headers),
            endpoint=self.environment.resource(f"{key}.endpoint", request.endpoint),
            variant=self.environment.resource(f"{key}.variant", request.variant),
            order=request.order or ("shuffle" if chat and chat.dataset else "random"),
            model_in_body=model_in_body,
            stream=request.stream,
            unique=request.unique.encode() if request.unique else None,
            expect_status=tuple(expect.status) if expect else (),
            expect_contains=expect.contains.encode() if expect and expect.contains else None,
            expect_matches=expect.matches if expect else None,
            expect_json=tuple(wanted_values(expect.json_value or {})) if expect else (),
            captured_tolerance=_tolerance(expect) if expect and expect.captured else None,
            keep_reply="scenario" in self.hooks
            or "on_response" in self.hooks
            or bool(chat and chat.has_turns),
            keep_head=bool(self.spec.report.group_by),
            read_usage=not request.stream and (self.slo.counts_tokens or chat is not None),
            chat=chat,
        )


def _tolerance(expect: Expect) -> float:
    return _TOLERANCE if expect.tolerance is None else expect.tolerance


def _slo(slo: Slo) -> SloRules:
    require = [parse_rule(text) for text in slo.require]
    if not any(rule.limits_errors for rule in require):
        require.append(replace(parse_rule(_DEFAULT_RULE), default=True))
    stop_if, good = tuple(map(parse_rule, slo.stop_if)), tuple(map(parse_limit, slo.good or ()))
    rules = SloRules(
        tuple(require),
        stop_if,
        slo.per,
        slo.window,
        good=good,
        good_floor=slo.good_floor or SloRules.good_floor,
        settle_s=slo.settle or SloRules.settle_s,
    )
    slots = {name: slot for slot, name in enumerate(rules.recorded_names)}

    def with_slots(some: tuple[Rule, ...]) -> tuple[Rule, ...]:
        return tuple(replace(rule, slot=slots.get(rule.recorded_name or "", 0)) for rule in some)

    return replace(rules, require=with_slots(rules.require), stop_if=with_slots(rules.stop_if))


def problems_in_data_files(spec: Spec, damaged: set[str]) -> list[Problem]:
    """The mistakes in its files. A table that lost a key is skipped, as the key may matter."""
    check = Checker(damaged, Problems())
    if not check.is_whole("models"):
        return []
    inputs = PlanInputs(FileCache(), spec.send_as)
    for key, models in spec.model_tables.items():
        if models.file:
            with check.problems.gathering():
                load_mix(key, models, inputs)
    bodies = BodyLoader(inputs)
    for index, request in enumerate(spec.request):
        if request.invoke_args and check.is_whole(f"request.{index}"):
            with check.problems.gathering():
                bodies.load(request_key(spec, index), request, sagemaker=False)
    for index, stage in enumerate(spec.stage):
        if stage.replay and not stage.replay.startswith(S3) and check.is_whole(f"stage.{index}"):
            with check.problems.gathering():
                load_trace(stage, read_options(index, stage), Target(), inputs)
    return check.problems.found
