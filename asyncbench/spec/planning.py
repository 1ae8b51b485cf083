"""Makes a spec ready to run: variables expanded, seed drawn, files read, defaults filled in."""

import hashlib
from dataclasses import replace
from random import SystemRandom

from asyncbench.core.plan import Cluster, ModelMix, Outline, Plan, RequestKind, Trace
from asyncbench.core.rules import Slo
from asyncbench.spec.bodies import Budget, load_bodies
from asyncbench.spec.checks import request_key
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.phases import distinct, plan_phases
from asyncbench.spec.problems import Problems
from asyncbench.spec.rules import parse_rule
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import BODY_SOURCES, RequestSection, SloSection, TargetSection
from asyncbench.spec.targets import merge_headers, plan_target, request_path, spec_headers
from asyncbench.spec.tenants import ModelNames, plan_mix
from asyncbench.spec.values import nanoseconds

_TIMEOUT_S = 70
_STREAM_TIMEOUT_S = 8 * 60
_DEFAULT_RULE = "error_rate < 1%"


def plan(
    spec: Spec, *, simulated: bool = False, has_send: bool = False, has_body: bool = False
) -> Plan:
    """Raises SpecError with every problem. `has_send` and `has_body` tell of an embedder's."""
    return _Planner(spec, simulated=simulated, has_send=has_send, has_body=has_body).plan()


class _Planner:
    def __init__(self, spec: Spec, *, simulated: bool, has_send: bool, has_body: bool) -> None:
        self.spec = spec
        self.simulated, self.has_send, self.has_body = simulated, has_send, has_body
        self.seed = SystemRandom().getrandbits(53) if spec.load.seed is None else spec.load.seed
        self.problems = Problems()
        self.secrets = Secrets()
        # An embedder's function never sees the target or the headers.
        self.environment = Environment(simulated=simulated or has_send, secrets=self.secrets)
        self.budget = Budget()
        components = spec.models is not None and spec.models.send_as == "inference_component"
        self.models = ModelNames(components=components)

    def plan(self) -> Plan:
        spec, load = self.spec, self.spec.load
        target = self._target()
        mix = ModelMix()
        if spec.models:
            with self.problems.gathering():
                mix = plan_mix(spec.models, self.models)
        requests = self._requests(target)
        traces: dict[int, Trace] = {}
        self.problems.raise_any()

        phases = plan_phases(spec, traces, mix.count)
        warmups = len(phases) - len(spec.stage)
        streams = any(request.stream for request in requests)
        timeout = load.timeout or (_STREAM_TIMEOUT_S if streams else _TIMEOUT_S)
        as_run = spec.to_dict()
        as_run["load"]["seed"] = self.seed
        outline = Outline(
            name=spec.name,
            spec=self.secrets.mask(as_run),
            phases=phases,
            requests=tuple(request.name for request in requests),
            models=self.models.names(),
            slo=_slo(spec.slo),
            streams=streams,
            simulated=self.simulated,
            bodies_digest=_digest(requests),
        )
        stand_in = "simulated" if self.simulated else "to-be-deployed"
        cluster = spec.cluster
        return Plan(
            outline=outline,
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
            cluster=Cluster(cluster.ray, cluster.exclude_head, cluster.per_node)
            if cluster and cluster.ray
            else None,
            secrets=self.secrets.values(),
        )

    def _target(self) -> TargetSection:
        spec = self.spec
        target = spec.target or TargetSection()
        if not (target.endpoint or target.url or spec.deploy or self.simulated or self.has_send):
            fix = 'under [target], give endpoint = "NAME" or url = "https://..."; or use --simulate'
            self.problems.add("target", "has no endpoint or url", fix)
        with self.problems.gathering():
            target = self.environment.section("target", target, spec.base_dir)
        if spec.deploy:
            with self.problems.gathering():
                self.environment.section("deploy", spec.deploy, spec.base_dir)
        return target

    def _requests(self, target: TargetSection) -> tuple[RequestKind, ...]:
        sections = self.spec.request or [RequestSection()]
        names = distinct(
            request.name or ("request" if len(sections) == 1 else f"request {number}")
            for number, request in enumerate(sections, 1)
        )
        kinds = []
        for index, (name, request) in enumerate(zip(names, sections, strict=True)):
            with self.problems.gathering():
                kinds.append(self._request(index, name, request, target))
        return tuple(kinds)

    def _request(
        self, index: int, name: str, request: RequestSection, target: TargetSection
    ) -> RequestKind:
        key = request_key(self.spec, index)
        headers = spec_headers(key, request, target, self.environment, self.secrets)
        source = load_bodies(key, request, self.budget, [self.seed, index])
        posts = not target.url or self.has_body or request.given(*BODY_SOURCES)
        expect = request.expect
        return RequestKind(
            name=name,
            bodies=source.bodies,
            weight=request.weight,
            method=request.method or ("POST" if posts else "GET"),
            path=request_path(target.url, request.path) if target.url else "",
            headers=merge_headers(source.headers, headers),
            stream=request.stream,
            unique=request.unique.encode() if request.unique else None,
            expect_status=tuple(expect.status) if expect else (),
            expect_contains=expect.contains.encode() if expect and expect.contains else None,
        )


def _slo(slo: SloSection) -> Slo:
    require = [parse_rule(text) for text in slo.require]
    if not any(rule.metric in ("errors", "error_rate") for rule in require):
        require.append(replace(parse_rule(_DEFAULT_RULE), default=True))
    return Slo(tuple(require), tuple(map(parse_rule, slo.stop_if)), slo.per, slo.window)


def _digest(requests: tuple[RequestKind, ...]) -> str:
    digest = hashlib.sha256()
    for request in requests:
        for body in request.bodies:
            digest.update(len(body.data).to_bytes(8))
            digest.update(body.data)
    return digest.hexdigest()[:16]
