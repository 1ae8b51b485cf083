"""Makes a spec ready to run: variables expanded, seed drawn, files read, defaults filled in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import SystemRandom

from asyncbench.core.errors import Note
from asyncbench.core.plan import ModelMix, Plan, PlanMetadata, PlannedCluster, RequestKind, Trace
from asyncbench.core.slo import SloRules
from asyncbench.planning.bodies import BINARY, BodyLoader
from asyncbench.planning.checks import check_plan, plan_warnings
from asyncbench.planning.models import ModelNames, plan_mix
from asyncbench.planning.phases import distinct, plan_phases
from asyncbench.planning.target import merge_headers, plan_target, request_path, spec_headers
from asyncbench.planning.traces import load_trace
from asyncbench.spec.checks import request_key
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.paths import require_file
from asyncbench.spec.problems import Problems
from asyncbench.spec.rules import parse_rule
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import BODY_SOURCES, RequestSpec, Slo, Target
from asyncbench.spec.values import nanoseconds

_TIMEOUT_S = 70
_STREAM_TIMEOUT_S = 8 * 60
_DEFAULT_RULE = "error_rate < 1%"


def plan(
    spec: Spec, *, simulated: bool = False, has_send: bool = False, has_body: bool = False
) -> Plan:
    """Raises SpecError with every problem. `has_send` and `has_body` tell of an embedder's."""
    return _Planner(spec, simulated=simulated, has_send=has_send, has_body=has_body).plan()


@dataclass(frozen=True)
class PlannedSpec:
    """A spec that has been planned. It can be run any number of times."""

    spec: Spec
    plan: Plan
    _replan: Callable[[], Plan]

    def for_run(self) -> Plan:
        """The plan for one more run: with a fresh seed, unless the spec fixes it."""
        return self._replan()


class Planner:
    """Plans the specs of one public call."""

    def __init__(
        self, *, simulated: bool = False, has_send: bool = False, has_body: bool = False
    ) -> None:
        self._options = {"simulated": simulated, "has_send": has_send, "has_body": has_body}

    def plan(self, spec: Spec) -> PlannedSpec:
        """Raises SpecError with every problem."""
        return PlannedSpec(spec, plan(spec, **self._options), lambda: plan(spec, **self._options))


class _Planner:
    def __init__(self, spec: Spec, *, simulated: bool, has_send: bool, has_body: bool) -> None:
        self.spec = spec
        self.simulated, self.has_send, self.has_body = simulated, has_send, has_body
        self.seed = SystemRandom().getrandbits(53) if spec.load.seed is None else spec.load.seed
        self.problems = Problems()
        self.secrets = Secrets()
        # An embedder's function never sees the target or the headers.
        self.environment = Environment(simulated=simulated or has_send, secrets=self.secrets)
        self.models = ModelNames(spec.models)
        self.bodies = BodyLoader(self.seed, self.models, self.secrets)
        self.warnings: list[Note] = []

    def plan(self) -> Plan:
        spec = self.spec
        self._check_embedding()
        target = self._target()
        mix = ModelMix()
        if spec.models:
            with self.problems.gathering():
                mix = plan_mix(spec.models, self.models, self.warnings)
        requests = self._requests(target)
        traces = self._traces()
        self.problems.raise_any()

        draft = self._assemble(target, mix, requests, traces)
        check_plan(spec, draft, self.problems, has_body=self.has_body)
        self.problems.raise_any()
        warnings = (*self.warnings, *plan_warnings(spec, draft, has_body=self.has_body))
        return replace(draft, metadata=replace(draft.metadata, warnings=warnings))

    def _assemble(
        self,
        target: Target,
        mix: ModelMix,
        requests: tuple[RequestKind, ...],
        traces: dict[int, Trace],
    ) -> Plan:
        spec, load = self.spec, self.spec.load
        phases = plan_phases(spec, traces, len(self.models))
        warmups = len(phases) - len(spec.stage)
        streams = any(request.stream for request in requests)
        timeout = load.timeout or (_STREAM_TIMEOUT_S if streams else _TIMEOUT_S)
        as_run = spec.to_dict()
        as_run["load"]["seed"] = self.seed
        metadata = PlanMetadata(
            name=spec.name,
            spec=self.secrets.mask(as_run),
            phases=phases,
            requests=tuple(request.name for request in requests),
            models=self.models.names(),
            slo=_slo(spec.slo),
            streams=streams,
            simulated=self.simulated,
            bodies_digest=self.bodies.digest(),
        )
        stand_in = "simulated" if self.simulated else "to-be-deployed"
        cluster = spec.cluster
        return Plan(
            metadata=metadata,
            target=None if self.has_send else plan_target(target, stand_in),
            requests=requests,
            seed=self.seed,
            mix=mix,
            traces={warmups + stage: trace for stage, trace in traces.items()},
            poisson=load.arrivals == "poisson",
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
        )

    def _check_embedding(self) -> None:
        if not (self.has_send or self.has_body):
            return
        cause = (
            f"but the {'send' if self.has_send else 'body'} function exists only in this process"
        )
        if (processes := self.spec.load.processes) != 1:
            self.problems.add("load.processes", f"is {processes}, {cause}", "set it to 1")
        if self.spec.cluster:
            self.problems.add("cluster", f"is set, {cause}", "remove [cluster]")

    def _traces(self) -> dict[int, Trace]:
        traces = {}
        for index, stage in enumerate(self.spec.stage):
            if stage.replay:
                with self.problems.gathering():
                    key = f"stage.{index}.replay"
                    traces[index] = load_trace(key, stage.replay, stage.speed or 1, self.models)
        return traces

    def _target(self) -> Target:
        spec = self.spec
        target = spec.target or Target()
        if not (target.endpoint or target.url or spec.deploy or self.simulated or self.has_send):
            fix = 'under [target], give endpoint = "NAME" or url = "https://..."; or use --simulate'
            self.problems.add("target", "has no endpoint or url", fix)
        with self.problems.gathering():
            target = self.environment.section("target", target, spec.base_dir)
            if target.ca_bundle:
                require_file("target.ca_bundle", target.ca_bundle)
        if spec.deploy:
            with self.problems.gathering():
                self.environment.section("deploy", spec.deploy, spec.base_dir)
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
        bodies, described = self.bodies.load(key, request, sagemaker=not target.url)
        if self.has_body and not described:
            described = (("Content-Type", BINARY),)
        posts = not target.url or self.has_body or request.given(*BODY_SOURCES)
        expect = request.expect
        return RequestKind(
            name=name,
            bodies=tuple(bodies),
            weight=request.weight,
            method=request.method or ("POST" if posts else "GET"),
            path=request_path(target.url, request.path) if target.url else "",
            headers=merge_headers(described, headers),
            stream=request.stream,
            unique=request.unique.encode() if request.unique else None,
            expect_status=tuple(expect.status) if expect else (),
            expect_contains=expect.contains.encode() if expect and expect.contains else None,
        )


def _slo(slo: Slo) -> SloRules:
    require = [parse_rule(text) for text in slo.require]
    if not any(rule.metric in ("errors", "error_rate") for rule in require):
        require.append(replace(parse_rule(_DEFAULT_RULE), default=True))
    return SloRules(tuple(require), tuple(map(parse_rule, slo.stop_if)), slo.per, slo.window)
